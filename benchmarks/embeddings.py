"""Makes a set of real sentence embeddings for test_embeddings.py, on a GPU if there is one.

    pip install ".[embeddings]" && apt-get install dict-gcide dict-foldoc wordnet-base
    python benchmarks/embeddings.py sentence-transformers/all-MiniLM-L6-v2 minilm.npz

The file has `x` (the corpus), `near` (passages left out of it) and `ask` (short questions), all unit float32.
"""

import argparse
import gzip
import random
import re
from pathlib import Path

import numpy as np

QUERIES, MOST_TOKENS = 1024, 96
QUESTIONS = [
    "what is {} and why does it matter",
    "history of {}",
    "how do people use {} at home",
    "is {} dangerous for children",
    "difference between {} and similar things",
    "cheapest way to get {}",
]
MARKUP = r"^\d+\.|\\[^\\]*\\|\[[^\]]*\]|<[^>]*>|[{}]|--[A-Z][\w. ]*$"  # numbers, pronunciations, sources and links


def from_dictionaries(share):
    """About 400,000 definitions and quotations, from GCIDE, FOLDOC and WordNet."""
    for name in ("gcide", "foldoc"):
        text = gzip.decompress((share / f"dictd/{name}.dict.dz").read_bytes()).decode(errors="replace")
        for paragraph in re.split(r"\n\s*\n", text):
            words = re.sub(MARKUP, "", " ".join(paragraph.split())).split()
            if len(words) >= 6:
                yield " ".join(words)[:400]
    for kind in ("noun", "verb", "adj", "adv"):
        for line in (share / f"wordnet/data.{kind}").read_text().splitlines():
            if " | " in line:
                gloss, *examples = line.split(" | ")[1].strip().split('; "')
                yield f"{line.split()[4].replace('_', ' ')}: {gloss}"
                yield from (example.strip('" ') for example in examples if len(example.split()) >= 5)


def texts(lines, rows):
    passages, dice = list(dict.fromkeys(filter(None, map(str.strip, lines)))), random.Random(0)
    if len(passages) <= QUERIES:
        raise ValueError(f"over {QUERIES:,} different passages are needed, but there are {len(passages):,}")
    dice.shuffle(passages)
    # Questions are about the terms that passages define, or else about their words.
    topics = sorted({passage.split(":")[0] for passage in passages if re.match(r"[a-z ]{4,20}: ", passage)})
    if len(topics) < QUERIES:
        topics = sorted({word for passage in passages for word in re.findall(r"[^\W\d]{4,20}", passage.lower())})
    if len(topics) < QUERIES:
        raise ValueError(f"{QUERIES:,} different words are needed, but the passages have {len(topics):,}")
    ask = [dice.choice(QUESTIONS).format(topic) for topic in dice.sample(topics, QUERIES)]
    return {"x": passages[QUERIES:][:rows], "near": passages[:QUERIES], "ask": ask}


def embedded(name, parts):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name)
    model.max_seq_length, batch = MOST_TOKENS, 64
    if model.device.type == "cuda":
        model, batch = model.half(), 1024
    for part, lines in parts.items():
        vectors = model.encode(lines, batch_size=batch, show_progress_bar=True).astype(np.float32, copy=False)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        yield part, vectors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a name on Hugging Face, or a folder")
    parser.add_argument("out", type=Path, help="the .npz file to write")
    parser.add_argument("--passages", type=Path, help="a text file with one a line, in place of the dictionaries")
    parser.add_argument("--share", type=Path, default="/usr/share", help="where the dictionaries are (%(default)s)")
    parser.add_argument("--rows", type=int, default=1_000_000, help="the most rows of the corpus (%(default)s)")
    given = parser.parse_args()
    if given.rows < 1 or not given.out.parent.is_dir():
        parser.error("--rows must be positive, and out must be in a folder that exists")
    try:
        lines = given.passages.read_text("utf-8").split("\n") if given.passages else from_dictionaries(given.share)
        parts = texts(lines, given.rows)
    except (OSError, ValueError) as error:
        parser.error(f"{error}; --help says where passages come from")
    np.savez(given.out, **dict(embedded(given.model, parts)))
