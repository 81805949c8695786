"""Semantic search over real text with all-MiniLM-L6-v2.

    pip install ".[examples]"
    python examples/semantic_search.py "when is an object destroyed?"
    python examples/semantic_search.py "what was decided about the budget?" --text notes/*.md

The text defaults to the Python language reference, which comes with Python. The model, 90 MB, is downloaded from
huggingface.co on the first run. It is by the Sentence Transformers project, in Xenova's ONNX export.
"""

import argparse
import os
import re
import sys
import textwrap
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

# Both are read when their libraries are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
import tokenizers
from huggingface_hub import hf_hub_download

import simsearch

MODEL = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # what the model's makers cut a text to
BATCH = 32


def load_tokenizer(path: str) -> Any:
    tokenizer = tokenizers.Tokenizer.from_file(path)
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
        tokenizer.truncation, tokenizer.padding = tokenizers.Truncation(MOST_TOKENS), tokenizers.Padding()
        return tokenizer.compile()
    tokenizer.enable_truncation(MOST_TOKENS)
    tokenizer.enable_padding()
    return tokenizer


class Embedder:
    def __init__(self, model: str) -> None:
        def fetch(name: str) -> str:
            return os.path.join(model, name) if os.path.isdir(model) else hf_hub_download(model, name)

        self.tokenizer = load_tokenizer(fetch("tokenizer.json"))
        self.session = onnxruntime.InferenceSession(fetch("onnx/model.onnx"), providers=["CPUExecutionProvider"])

    def __call__(self, texts: list[str]) -> np.ndarray:
        """The mean of each text's token vectors. Cosine needs them in no particular scale."""
        encoded = self.tokenizer.encode_batch(texts)
        ids = np.array([text.ids for text in encoded], np.int64)
        mask = np.array([text.attention_mask for text in encoded], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return np.einsum("btd,bt->bd", self.session.run(None, inputs)[0], mask / mask.sum(axis=1, keepdims=True))


def paragraphs(documents: dict[str, str]) -> dict[str, str]:
    """Each distinct paragraph of some length, and where it is from."""
    found = {}
    for source, text in documents.items():
        for paragraph in re.split(r"\n\s*\n", text):
            if len(words := paragraph.split()) >= 8:
                found.setdefault(" ".join(words), source)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", nargs="*", default=["how do I make sure a file gets closed?"])
    parser.add_argument("--text", nargs="+", type=Path, metavar="FILE", help="files to search")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder; default: %(default)s")
    arguments = parser.parse_args()
    try:
        documents = {str(path): path.read_text("utf-8-sig", "replace") for path in arguments.text or []}
    except OSError as error:
        parser.error(str(error))
    sources = paragraphs(documents or topics)
    if not sources:
        parser.error("the text has no paragraph of 8 words or more")

    texts = sorted(sources, key=len)  # texts of one length need little padding
    embed, index = Embedder(arguments.model), simsearch.Index()
    print(f"Embedding {len(texts):,} paragraphs", file=sys.stderr)
    for first in range(0, len(texts), BATCH):
        index.add(embed(texts[first : first + BATCH]))  # ids count from 0, so they are places in `texts`

    for question in arguments.questions:
        query = embed([question])[0]
        start = time.perf_counter()
        scores, ids = index.search(query, k=3)
        print(f"\n{question}  (searched in {(time.perf_counter() - start) * 1e3:.2f} ms)")
        for score, id in zip(scores, ids, strict=True):
            print(f"  {score:.3f}  [{sources[texts[id]]}] {textwrap.shorten(texts[id], 200)}")


if __name__ == "__main__":
    main()
