"""A container's memory limit, shown to a process through files of the test's own."""

import shutil
import subprocess
import sys

import pytest

# In namespaces of its own, a process sees the two files in place of its entries in /proc.
DISGUISE = (
    'for f in cgroup mountinfo; do mount --bind "$0/$f" "/proc/$$/$f" || exit; done; exec "$@"'
)

PROGRAM = """
import pathlib, sys, torch, keyrow as kr
folder = pathlib.Path(sys.argv[1])
for line in ("0::/pod/job", "4:memory:/pod/job"):
    (folder / "cgroup").write_text(line + "\\n")
    module = kr.nn.EmbeddingBag(1024, mode="sum", init=kr.Constant(1))
    optimizer = kr.optim.SGD(module, lr=1)
    module(torch.arange(10_000)[None])  # 40 MB, which fit once the page cache goes.
    try:
        module(torch.arange(50_000)[None])
    except MemoryError as error:
        print("container" in str(error))
    module(torch.tensor([[0, -1]])).sum().backward()
    optimizer.step()
    print(len(module.table), module.table.get([-1, 0, 1]).sum(1).tolist())
"""


@pytest.mark.cpu_engine
@pytest.mark.slow
def test_a_containers_limit_is_a_memory_error_that_loses_nothing(tmp_path):
    limit, cache = 1 << 30, 160 << 20
    files = {
        "cgroup": "",
        "mountinfo": f"1 0 0:1 / {tmp_path}/v2 rw - cgroup2 none rw\n"
        f"2 0 0:2 / {tmp_path}/v1 rw - cgroup none rw,memory",
        "v2/pod/job/memory.max": "max",
        "v2/pod/memory.max": limit,
        "v2/pod/memory.current": limit,
        "v2/pod/memory.swap.max": 0,
        "v2/pod/memory.stat": f"inactive_file {cache}",
        "v1/pod/job/memory.usage_in_bytes": limit,
        "v1/pod/job/memory.swappiness": 0,
        "v1/pod/job/memory.stat": f"hierarchical_memory_limit {limit}\ntotal_inactive_file {cache}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    def run(*command):
        start = ["unshare", "--map-root-user", "--mount", "sh", "-c", DISGUISE, tmp_path]
        return subprocess.run([*start, *command], capture_output=True, text=True, timeout=180)

    if shutil.which("unshare") is None or run("true").returncode != 0:
        pytest.skip("this system gives a process no mount namespace of its own")
    result = run(sys.executable, "-c", PROGRAM, tmp_path)
    assert result.stdout.splitlines() == ["True", "10001 [0.0, 0.0, 1024.0]"] * 2, result.stderr
