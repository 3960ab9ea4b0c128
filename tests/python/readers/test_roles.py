"""A column is read as what its cells support, or the reading stops and names the flag."""

import json
import math
from datetime import datetime, timedelta

import pyarrow as pa
import pytest
from pyarrow import parquet

import keyrow as kr
from helpers import figures
from keyrow.data import ClickLog, Columns
from logs import drawn, keys, planted, read, single_keys, write_log

pytestmark = pytest.mark.cpu_engine


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.csv"


def user(draw):
    return f"u{draw.randrange(30)}"


def price(draw):
    return round(draw.random() * 90, 2)


@pytest.mark.parametrize(
    "other", ["target", "y", "Labels", "isClick", "Is Purchased", "long_view", "label2"]
)
def test_a_second_outcome_is_left_out(path, other):
    columns = drawn(50, user=user)
    write_log(path, {"label": columns["click"], other: columns["click"], "user": columns["user"]})
    log = ClickLog(path, 1)
    assert (log.columns.used(), log.columns.ignored) == (
        ["label", "user"],
        {other: "another outcome"},
    )


def test_y_beside_x_is_a_coordinate(path):
    assert ClickLog(write_log(path, drawn(50, x=price, y=price)), 1).columns.dense == ("x", "y")


LEAKS = {
    "rating": lambda liked, i: (4 + i % 2) if liked else 1 + i % 3,
    "verdict": lambda liked, i: ("good", "fine")[i % 2] if liked else "poor",
    "event_type": lambda liked, i: "click" if liked else "view",
    "watched": lambda liked, i: 30 + i / 7 if liked else i % 29 + 0.5,
    "receipt": lambda liked, i: f"r{i}" if liked else "",
    "middle": lambda liked, i: 50 + i % 97 / 10 if liked else i % 2 * 90 + i % 89 / 10,
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_column_that_gives_the_label_away_stops_training(keyrow, path, name):
    columns = planted(1000)
    columns[name] = [LEAKS[name](liked, i) for i, liked in enumerate(columns["click"])]
    status, _, errors = keyrow("train", write_log(path, columns))
    assert status == 2
    assert f"log.csv: column 4 ({name}) gives the label away" in errors
    assert "--ignore" in errors
    with pytest.warns(UserWarning, match=f"{name}.* gives the label away"):
        kr.data.make_loaders(path, 8)


@pytest.mark.filterwarnings("error")
def test_a_telling_column_is_allowed_if_named_or_an_id_or_in_a_short_log(keyrow, path):
    columns = planted(1000)
    write_log(path, columns | {"rating": columns["click"]})
    assert figures(keyrow("train", path, "--dense", "rating", "--json"))["train_rows"] == 800
    assert (
        "item_id"
        in ClickLog(write_log(path, columns | {"item_id": columns["click"]}), 1).columns.sparse
    )
    columns = planted(999)
    assert (
        "rating"
        in ClickLog(write_log(path, columns | {"rating": columns["click"]}), 1).columns.sparse
    )


def test_ids_that_spell_a_mark_have_their_own_keys(path):
    ids = ["NA", "None", "Nan", "null", "N/A", "-", "", "\\N", "DE"]
    write_log(path, {"click": [1] * 9, "country": ids})
    found = read(path)["country"]
    assert found == single_keys(ids)
    assert len({key for [key] in found}) == 8
    assert found[6] == found[7]
    assert read(path, missing="NA, null")["country"] == single_keys(
        ["", "None", "Nan", "", *ids[4:]]
    )


def history(draw, items=60, shortest=1, longest=6):
    return [draw.randrange(items) for _ in range(draw.randint(shortest, longest))]


SPELLINGS = {
    "carets": lambda bag: "^".join(map(str, bag)),
    "commas": lambda bag: ",".join(map(str, bag)),
    "commas and spaces": lambda bag: ", ".join(map(str, bag)),
    "semicolons": lambda bag: ";".join(map(str, bag)),
    "spaces": lambda bag: " ".join(map(str, bag)),
    "hyphens": lambda bag: "-".join(map(str, bag)),
    "underscores": lambda bag: "_".join(map(str, bag)),
    "hive": lambda bag: "\2".join(map(str, bag)),
    "json": json.dumps,
    "python's texts": lambda bag: str(list(map(str, bag))),
    "tuples": lambda bag: str(tuple(bag)),
    "numpy": lambda bag: "[" + " ".join(f"{item:2}" for item in bag) + "]",
    "postgresql": lambda bag: "{" + ",".join(map(str, bag)) + "}",
}


@pytest.mark.parametrize("items", [60, 10**7])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_histories_are_bags_however_they_are_written(path, spelling, items):
    columns = drawn(400, seen=lambda draw: history(draw, items), price=price)
    write_log(path, columns | {"seen": list(map(SPELLINGS[spelling], columns["seen"]))})
    cells = read(path)
    assert cells["seen"] == columns["seen"]
    assert cells["price"] == pytest.approx(columns["price"])


@pytest.mark.parametrize(
    "make",
    [
        lambda draw: [draw.randrange(100, 1000) for _ in range(draw.randint(1, 4))],
        lambda draw: history(draw, 10**5, 1, 2),
        lambda draw: history(draw, 500, 3, 3),
        lambda draw: draw.sample(["red", "green", "blue", "dark grey"], draw.randint(1, 3)),
    ],
    ids=["like thousands", "like fractions", "of one length", "words"],
)
def test_lists_with_commas_are_told_from_numbers_and_names(path, make):
    columns = drawn(400, seen=make)
    write_log(path, columns | {"seen": list(map(SPELLINGS["commas"], columns["seen"]))})
    assert read(path)["seen"] == keys(*columns["seen"])


def test_a_doubt_between_fractions_and_pairs_is_named_and_settled(path):
    columns = drawn(400, seen=lambda draw: history(draw, 30, 1, 2))
    write_log(path, columns | {"seen": list(map(SPELLINGS["commas"], columns["seen"]))})
    with pytest.raises(ValueError, match=r"line \d+, column 2 \(seen\).*--dense or --bags"):
        read(path)
    assert read(path, bags="seen")["seen"] == columns["seen"]
    write_log(path, {"click": [1, 0], "seen": ["a>b", "c"]})
    assert read(path, bags="seen", bag_separator=">")["seen"] == keys("ab", "c")


@pytest.mark.parametrize(
    "make",
    [
        lambda draw: f"auth0|{draw.randrange(200)}",
        lambda draw: draw.choice(["auth0|", "google-oauth2|", ""]) + f"{draw.getrandbits(60):x}",
        lambda draw: draw.choice(["New York", "San Luis Obispo", "Paris", "Paris, TX", "Rome"]),
        lambda draw: f"{draw.choice(['Ng', 'Diaz', 'Roy'])}, {draw.choice(['Al', 'Bo', 'Cy'])}",
        lambda draw: f"555 {draw.randrange(100, 999)} {draw.randrange(1000, 9999)}",
        lambda draw: ".".join(str(draw.randrange(256)) for _ in range(4)),
        lambda draw: f"{draw.randrange(50)}-{draw.randrange(50)}",
        lambda draw: f"{draw.getrandbits(32):08x}-{draw.getrandbits(16):04x}",
        lambda draw: "{" + f"{draw.getrandbits(32):08X}" + "}",
        lambda draw: (
            f"{draw.randrange(12)}.{draw.randrange(9)}" + draw.choice(["", "", ".1", ".2"])
        ),
        lambda draw: f"Mozilla/5.0 (X11; Linux) Gecko/{draw.randrange(40)}",
    ],
)
def test_a_name_with_a_separator_is_one_id(path, make):
    columns = drawn(300, thing=make)
    for options in ({}, {"sparse": "thing"}):
        assert read(write_log(path, columns), **options)["thing"] == single_keys(columns["thing"])


def test_an_item_of_a_parquet_list_is_one_id(path):
    parquet.write_table(pa.table({"click": [1, 0, 1], "tags": [["a|b"], ["a", "b"], None]}), path)
    assert read(path)["tags"] == keys(["a|b"], "ab", [])


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.list_(pa.float64(), 3), "json", "bars"]
)
def test_lists_of_floats_of_one_length_are_numbers(path, kind):
    columns = drawn(50, v=lambda draw: [draw.randrange(-9, 9) / 4 for _ in range(3)], user=user)
    if isinstance(kind, str):
        spell = json.dumps if kind == "json" else lambda own: "|".join(map(str, own))
        write_log(path, columns | {"v": [*map(spell, columns["v"][:-1]), ""]})
    else:
        parquet.write_table(
            pa.table(columns | {"v": pa.array([*columns["v"][:-1], [0] * 3], kind)}), path
        )
    cells = read(path)
    assert [*zip(*(cells[f"v[{i}]"] for i in range(3)), strict=True)] == [
        *map(tuple, columns["v"][:-1]),
        (0, 0, 0),
    ]


def test_lists_of_floats_of_many_lengths_are_refused(path):
    parquet.write_table(pa.table({"click": [1, 0], "v": [[0.5], [0.5, 1.5]]}), path)
    with pytest.raises(ValueError, match=r"column 2 \(v\) holds lists of 1 to 2 .*--ignore"):
        read(path)


@pytest.mark.parametrize("mark", ["-", "?", "--", "NULL", "n/a", ".", "\u2014", "missing"])
def test_marks_in_a_column_of_numbers_are_missing(path, mark):
    columns = drawn(400, paid=lambda draw: mark if draw.random() < 0.05 else price(draw))
    expected = [0 if cell == mark else cell for cell in columns["paid"]]
    assert read(write_log(path, columns))["paid"] == pytest.approx(expected)


@pytest.mark.parametrize("mark", ["inf", "-Infinity", "#DIV/0!", "k.A.", "\u221e"])
@pytest.mark.parametrize("share", [0.004, 0.2])
def test_other_words_among_numbers_are_named(path, mark, share):
    columns = drawn(900, paid=lambda draw: mark if draw.random() < share else price(draw))
    line = columns["paid"].index(mark) + 2
    with pytest.raises(ValueError, match=rf"line {line}, column 2 \(paid\).*--missing.*--sparse"):
        read(write_log(path, columns))
    expected = [0 if cell == mark else cell for cell in columns["paid"]]
    assert read(path, missing=[mark])["paid"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("spell", "factor"),
    [
        ("${:,.2f}".format, 1),
        (lambda x: f"{x:.2f} €".replace(".", ","), 1),
        ("({:.2f})".format, -1),
        ("-£{:.2f}".format, -1),
        ("{:.2f}%".format, 0.01),
    ],
)
def test_money_and_percentages_are_numbers(path, spell, factor):
    columns = drawn(200, paid=lambda draw: round(price(draw) * 30, 2))
    write_log(path, columns | {"paid": list(map(spell, columns["paid"]))})
    assert read(path)["paid"] == pytest.approx([factor * x for x in columns["paid"]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda draw: f"{price(draw)} kg", "a number with a unit"),
        (lambda draw: f"USD {price(draw)}", "a number with a unit"),
        (lambda draw: f"Rs. {draw.randrange(9999)}", "a number with a unit"),
        (lambda draw: f"{draw.choice('$€')}{price(draw)}", "another currency"),
    ],
)
def test_amounts_that_cannot_be_read_are_not_taken_for_ids(path, make, message):
    with pytest.raises(ValueError, match=rf"line \d+, column 2 \(paid\).*{message}.*--sparse"):
        read(write_log(path, drawn(200, paid=make)))


@pytest.mark.parametrize("name", ["price", "paid"])
@pytest.mark.parametrize("make", [price, lambda draw: draw.randrange(5, 500)])
def test_one_huge_number_does_not_make_ids(path, name, make):
    columns = drawn(300, **{name: make})
    columns[name][7] = "3.4028235e38"
    [batch] = ClickLog(write_log(path, columns), 300)
    assert batch.dense_features[:, 0].tolist() == pytest.approx(
        [math.log1p(float(x)) for x in columns[name]]
    )


def test_an_id_with_an_exponent_keeps_its_key(path):
    ids = ["1.2345601E7", "12345601", "1.0E7", "1e+05", "013649e7", "13649e7", "5.0"]
    found = read(write_log(path, {"click": [1] * 7, "user": ids}))["user"]
    assert found[:4] + found[6:] == [[12345601], [12345601], [10**7], [10**5], [5]]
    assert found == single_keys(ids)
    assert [136490000000] not in found


@pytest.mark.parametrize(
    "rounded",
    [
        "4.00000E+11",
        "4E+11",
        "1.23457E+17",
        "2.0000001e+09",
        "1.23456789012e+14",
        "9007199254740994.0",
    ],
)
@pytest.mark.parametrize("options", [{}, {"columns": Columns("click", sparse=["user"])}])
def test_rounded_ids_are_an_error(path, rounded, options):
    write_log(path, {"click": [1, 0, 1], "user": [7, rounded, 8]})
    with pytest.raises(ValueError, match=r"line 3, column 2 \(user\): .* has lost digits"):
        read(path, **options)


@pytest.mark.parametrize(("kind", "exact"), [(pa.float64(), 2**53), (pa.float32(), 2**24)])
def test_ids_beyond_a_floats_precision_are_an_error(path, kind, exact):
    parquet.write_table(pa.table({"click": [1, 0], "user": pa.array([1, exact - 1], kind)}), path)
    assert read(path)["user"] == [[1], [exact - 1]]
    parquet.write_table(pa.table({"click": [1, 0], "user": pa.array([1, 2.0 * exact], kind)}), path)
    with pytest.raises(ValueError, match=r"row 2, column 2 \(user\): .* has lost digits"):
        read(path)


def test_the_last_rows_count_as_much_as_the_first(path):
    late = {"coupon": ("", "c7"), "seen": ("1", "1|2"), "size": ("3", "3.5")}
    columns = {name: [first] * 150_000 + [last] for name, (first, last) in late.items()}
    log = ClickLog(write_log(path, {"click": [0, 1] * 75_000 + [1], **columns}), 1)
    assert log.columns == Columns("click", ["size"], ["coupon", "seen"], ["seen"])


DATES = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y/%m/%d",
    "%d.%m.%Y %H:%M",
    "%d.%m.%y",
    "%m/%d/%y %I:%M %p",
    "%d-%b-%y",
    "%d %B %Y",
    "%b %d, %Y",
    "%A, %B %d, %Y",
    "%a %b %d %H:%M:%S %Y",
    "%a, %d %b %Y %H:%M:%S GMT",
    "[%d/%b/%Y:%H:%M:%S +0000]",
    "%d%b%Y",
    "%d. März %Y",
    "%Y年%m月%d日",
    "%Y%m%d",
    "%Y%m%d%H%M%S",
    "%Y%m%dT%H%M%S",
    "%H:%M:%S",
    "%s",
    "%s000",
    "%s.25",
]


@pytest.mark.parametrize("spelling", DATES)
def test_dates_are_left_out_in_any_spelling(path, spelling):
    def date(draw):
        return (datetime(2024, 1, 1) + timedelta(seconds=draw.randrange(10**7))).strftime(spelling)

    columns = ClickLog(write_log(path, drawn(200, when=date, user=user)), 1).columns
    assert (columns.used(), columns.ignored) == (["click", "user"], {"when": "timestamp"})


def test_labels_overrule_a_guess_about_whole_numbers(path):
    columns = drawn(
        6000,
        f=lambda draw: draw.randrange(10**5),
        g=lambda draw: int(draw.paretovariate(0.25)) % 999,
    )
    noise = drawn(6000, seed=1, u=lambda draw: draw.random())["u"]
    by_size = [int(u < f / 10**5) for f, u in zip(columns["f"], noise, strict=True)]
    assert ClickLog(write_log(path, columns | {"click": by_size}), 1).columns.dense == ("f", "g")
    columns["g"] = [int(u**3 * 300) for u in drawn(6000, seed=2, u=lambda draw: draw.random())["u"]]
    by_id = [int(u < 0.1 + 0.8 * (g % 2)) for g, u in zip(columns["g"], noise, strict=True)]
    assert ClickLog(write_log(path, columns | {"click": by_id}), 1).columns.sparse == ("f", "g")


def test_recboles_types_give_the_roles(path):
    columns = {
        "label:float": [1, 0, 1],
        "a:token": [1.5, 2, 3],
        "b:float": [1, 2, 3],
        "c:token_seq": ["New York", "York", ""],
        "d:float_seq": ["1 2", "3 4", "5 6"],
        "timestamp:float": [881250949, 891717742, 878887116],
    }
    log = ClickLog(write_log(path, columns, delimiter="\t"), 1)
    assert log.columns == Columns("label", ["b", "d[0]", "d[1]"], ["a", "c"], ["c"])
    assert read(path, label="label:float")["c"] == keys(["New", "York"], ["York"], [])


def auth0(draw):
    return draw.choice(["auth0|", "google-oauth2|", "samlp|acme|u"]) + str(draw.randrange(999))


def version(draw):
    return f"{draw.randint(10, 12)}.{draw.randint(10, 12)}.{draw.randint(10, 28)}"


@pytest.mark.parametrize(
    ("name", "make", "role"),
    [
        ("ctr_by_item", lambda draw: draw.random(), "dense"),
        ("hist_ctr_category", lambda draw: draw.random(), "dense"),
        ("c1", lambda draw: draw.random(), "dense"),
        ("delta", lambda draw: draw.randint(-500, 500), "dense"),
        ("dwell_time_ns", lambda draw: draw.randrange(10**7, 10**10), "dense"),
        ("bytes", lambda draw: draw.randrange(7 * 10**8, 2 * 10**9), "dense"),
        ("diagnosis_code", lambda draw: round(draw.random() * 900, 1), "sparse"),
        ("app_version", version, "sparse"),
        ("member_no", lambda draw: draw.randrange(10**9, 15 * 10**8), "sparse"),
        ("segment", lambda draw: draw.choice(["unknown", "none", "missing"]), "sparse"),
        ("user_id", auth0, "sparse"),
        ("ad_id", lambda draw: f"{draw.randrange(40)}|{draw.randrange(40)}", "sparse"),
        ("item_id", lambda draw: "_".join(map(str, history(draw))), "sparse"),
        ("item_id", lambda draw: "^".join(map(str, history(draw))), "bags"),
        ("recent_clicks", lambda draw: ",".join(str(100 + i) for i in history(draw, 900)), "bags"),
    ],
)
def test_a_name_and_its_cells_are_weighed_together(path, name, make, role):
    write_log(path, drawn(400, **{name: make}))
    roles = {role: [name]} | ({"sparse": [name]} if role == "bags" else {})
    assert ClickLog(path, 1).columns == Columns("click", **roles)
    if role != "dense":  # That flag leaves only plain lists with bars as bags.
        assert ClickLog(path, 1, sparse=name).columns == Columns("click", sparse=[name])


def test_lists_with_bars_stay_bags_under_sparse(path):
    columns = drawn(99, tags=lambda draw: "|".join(draw.sample("abcde", draw.randint(1, 3))))
    assert ClickLog(write_log(path, columns), 1, sparse="tags").columns.bags == ("tags",)


@pytest.mark.parametrize(
    ("name", "make", "is_numbers"),
    [
        ("v", lambda draw: float(draw.randrange(5)), True),
        ("genres", lambda draw: draw.randrange(2), True),
        ("item_ids", lambda draw: float(draw.randrange(5000)), False),
        ("v", lambda draw: draw.randrange(5000), False),
    ],
)
def test_lists_of_whole_numbers_have_one_role_in_every_format(path, name, make, is_numbers):
    columns = drawn(60, **{name: lambda draw: [make(draw) for _ in range(4)]})
    as_text = read(write_log(path, columns))
    parquet.write_table(pa.table(columns), path)
    assert read(path) == as_text
    assert (f"{name}[3]" in as_text, name in as_text) == (is_numbers, not is_numbers)


def test_rs_short_spelling_of_an_id_is_exact(path):
    assert read(write_log(path, {"click": [1], "user": ["1.25e+08"]}))["user"] == [[125_000_000]]
