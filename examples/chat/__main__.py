"""Chats with a language model in the terminal. Ctrl-C stops a reply, and Ctrl-D ends the chat."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

import tandem
from examples.chat.conversation import Conversation, NoRoom
from examples.chat.convert import PRECISIONS, converted

MODELS = Path(os.environ.get("TANDEM_MODELS", ".deps/models"))


def start() -> Conversation:
    parser = argparse.ArgumentParser("make chat", description=__doc__)
    default = "HuggingFaceTB/SmolLM2-135M-Instruct"
    parser.add_argument(
        "model", nargs="?", default=default, help="a name on Hugging Face, or a folder, converted or not"
    )
    parser.add_argument("--precision", choices=PRECISIONS, default="int8", help="of the weights, when converting")
    parser.add_argument("--capacity", type=int, default=4096, help="the most tokens that the model remembers")
    parser.add_argument("--temperature", type=float, default=0.2, help="0 always takes the likeliest token")
    parser.add_argument("--cache-precision", choices=["file", "fp16"])
    parser.add_argument("--device", help="such as cuda")
    parser.add_argument("--place", action="append", help="auto, or a rule such as '*layers.1*=cuda'")
    parser.add_argument("--budget", action="append", help="such as cuda=100MB")
    parser.add_argument("--threads", type=int)
    options = vars(parser.parse_args())
    model, precision = options.pop("model"), options.pop("precision")
    try:
        return Conversation(converted(model, precision, MODELS), **options)
    except Exception as error:  # The hub, the builder and the tokeniser share no narrower base.
        sys.exit(f"cannot chat with {model}: {error}")


def answer(conversation: Conversation, question: str) -> None:
    try:
        for text in conversation.reply(question):
            print(text, end="", flush=True)
        print()
    except KeyboardInterrupt:
        print(" [stopped]")
    except NoRoom as error:
        print(f" [{error}; see --capacity]")


def main() -> None:
    conversation = start()
    if sys.stdin.isatty():
        import readline  # noqa: F401  # Lets input() edit and recall lines.

        print("Ctrl-C stops a reply, and Ctrl-D ends the chat.")
    while True:
        line = input("\n> " if sys.stdin.isatty() else "")
        if question := line.encode(errors="replace").decode().strip():
            answer(conversation, question)


if __name__ == "__main__":
    try:
        with contextlib.suppress(EOFError, KeyboardInterrupt):
            main()
    except tandem.Error as error:
        sys.exit(f"\n{error}")
    if sys.stdin.isatty():
        print()
