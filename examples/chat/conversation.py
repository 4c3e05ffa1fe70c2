"""A conversation with a language model, whose cache stays in a Tandem state from turn to turn."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jinja2.sandbox import SandboxedEnvironment
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tandem


class NoRoom(Exception):
    """The state cannot hold a message, or the rest of a reply."""


def chat_template(folder: Path) -> Any:
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    file = folder / "chat_template.jinja"
    text = file.read_text("utf-8") if file.exists() else settings.get("chat_template")
    if not isinstance(text, str):
        raise ValueError("it has no chat template; choose a model that is tuned for chat")
    tokens = {key: value for key, value in settings.items() if key.endswith("_token")}
    names = {key: value["content"] if isinstance(value, dict) else value for key, value in tokens.items()}
    environment = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    return environment.from_string(text, names | {"strftime_now": time.strftime, "add_generation_prompt": True})


class Conversation:
    def __init__(self, folder: Path, capacity: int, temperature: float, **options: Any) -> None:
        """`folder` is from onnxruntime-genai's builder, and `options` go to `tandem.load`."""
        config = json.loads((folder / "genai_config.json").read_bytes())["model"]
        self.template, self.tokenizer = chat_template(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.stops, self.temperature = np.ravel(config["eos_token_id"]), temperature
        self.capacity = min(capacity, config["context_length"])
        self.model = tandem.load(
            folder / config["decoder"]["filename"], state="auto", capacity=self.capacity, **options
        )
        self.state = self.model.new_state()
        self.cached: list[int] = []  # The tokens with which the state begins.
        self.messages: list[dict[str, str]] = []

    def logits_after(self, tokens: list[int]) -> NDArray[np.float32]:
        """Runs only the tokens that the state does not have yet."""
        pairs = list(zip(self.cached, tokens[:-1], strict=False))
        kept = next((index for index, (old, new) in enumerate(pairs) if old != new), len(pairs))
        del self.cached[kept:]
        self.state.truncate(kept)
        inputs = {"input_ids": np.array([tokens[kept:]]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
        inputs["position_ids"] = np.arange(kept, len(tokens))[None]
        outputs = self.state.run({spec.name: inputs[spec.name] for spec in self.model.inputs})
        self.cached = tokens.copy()
        return np.asarray(outputs["logits"][0, -1], np.float32)

    def ask(self, question: str) -> list[int]:
        """Adds a message and gives the prompt. Forgets the oldest turns until a quarter of the state is free."""
        messages = [*self.messages, {"role": "user", "content": question}]
        for first in range(0, len(messages), 2):
            text = self.template.render(messages=messages[first:])
            tokens: list[int] = self.tokenizer.encode(text, add_special_tokens=False).ids
            if len(tokens) <= 0.75 * self.capacity:
                break
        if len(tokens) > self.capacity:
            raise NoRoom(f"that takes {len(tokens)} tokens, and the state holds {self.capacity}")
        self.messages = [*messages[first:], {"role": "assistant", "content": ""}]
        return tokens

    def reply(self, question: str) -> Iterator[str]:
        """Gives the text as it comes. If the caller stops early, the model remembers as much as was given."""
        tokens, stream = self.ask(question), DecodeStream(skip_special_tokens=True)
        while len(tokens) <= self.capacity:
            logits = self.logits_after(tokens)
            noise = -np.log(np.random.default_rng().standard_exponential(len(logits)))  # Gumbel's way to sample.
            tokens.append(int(np.argmax(logits + self.temperature * noise)))
            if tokens[-1] in self.stops:
                return
            if text := stream.step(self.tokenizer, tokens[-1]):  # Nothing, in the middle of a character.
                self.messages[-1]["content"] += text
                yield text
        raise NoRoom(f"the state is full, at {self.capacity} tokens")
