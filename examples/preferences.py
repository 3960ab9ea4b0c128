"""Learns which of two answers people prefer, from pairs of token sequences.

The tokens are hashed words, so there is no vocabulary: the table grows with the words that it sees.
"""

import random
from types import SimpleNamespace

import torch

import keyrow as kr

PAD = 0
HELPFUL, RUDE = ["because", "example", "step", "source"], ["whatever", "obviously", "dunno"]
FILLER = [f"word{i}" for i in range(300)]


def make_pairs(count: int, seed: int) -> list[dict[str, list[int]]]:
    draw = random.Random(seed)
    pairs = []
    for _ in range(count):
        pair: dict[str, list[int]] = {}
        for side, telling in (("chosen", HELPFUL), ("rejected", RUDE)):
            words = draw.choices(FILLER, k=draw.randint(3, 20))
            words.insert(draw.randrange(len(words)), draw.choice(telling))
            ids = kr.hash_keys(words).tolist()
            pair |= {
                f"{side}_input_ids": ids,
                f"{side}_attention_mask": [1] * len(ids),
                f"{side}_labels": ids,
            }
        pairs.append(pair)
    return pairs


def margins(reward: torch.nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    # The batch holds all chosen rows, all rejected ones, and then both again for a reference model.
    chosen, rejected = reward(batch["input_ids"].chunk(2)[0]).squeeze(1).chunk(2)
    return torch.sub(chosen, rejected)


def main() -> float:
    torch.manual_seed(0)
    tokenizer = SimpleNamespace(pad_token_id=PAD, padding_side="right")
    reward = torch.nn.Sequential(kr.nn.EmbeddingBag(16, padding_idx=PAD), torch.nn.Linear(16, 1))
    optimizer = kr.optim.Combined(
        kr.optim.AdamW(reward, lr=0.05), torch.optim.AdamW(reward.parameters(), lr=0.01)
    )
    loader = kr.data.PromptDataLoader(
        make_pairs(1000, seed=0),
        32,
        num_workers=0,
        seed=0,
        dataset_additional_keys=[],
        no_shuffle=False,
        is_pairwise_dataset=True,
        tokenizer=tokenizer,
    )
    for _ in range(3):
        for batch in loader:
            (-torch.nn.functional.logsigmoid(margins(reward, batch))).mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    held_out = kr.data.PairwiseDataCollatorWithPadding(tokenizer)(make_pairs(200, seed=1))
    return float((margins(reward.eval(), held_out) > 0).float().mean())


if __name__ == "__main__":
    print(f"The preferred answer scores higher in {main():.0%} of unseen pairs.")
