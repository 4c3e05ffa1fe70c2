"""The chat example, with SmolLM2 in float32, where its replies are PyTorch's."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import tandem
from bench.decoders import checkpoint, decoder_file
from examples.chat.convert import converted
from tests.models.twins import twin
from tests.python.support import ROOT

CAPITAL, ENDLESS = "What is the capital of France?", "Write a very long story about a dragon."


def start(*options, model=None):
    model = model or decoder_file("smollm2", "fp32").parent
    command = [sys.executable, "-s", "-m", "examples.chat", model, "--temperature=0", *options]
    variables = os.environ | {"PYTHONPATH": str(Path(tandem.__file__).parents[1])}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, cwd=ROOT, env=variables, encoding="utf-8", **pipes)


def finish(process, *questions):
    output, errors = process.communicate("\n".join(questions), timeout=300)
    assert (process.returncode, errors) == (0, "")
    return output


def replies_of_pytorch(*questions):
    tokenizer, messages = AutoTokenizer.from_pretrained(checkpoint("smollm2")), []
    for question in questions:
        messages.append({"role": "user", "content": question})
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        tokens = twin("smollm2").generate(**inputs, do_sample=False, max_new_tokens=200)
        reply = tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": reply})
    return "".join(f"{message['content']}\n" for message in messages[1::2])


def test_it_remembers_earlier_turns():
    output = finish(start(), CAPITAL, "", "And of Italy?")
    assert output == replies_of_pytorch(CAPITAL, "And of Italy?")
    assert "Rome" in output


def test_characters_that_span_tokens():
    question = 'Translate "cat" into Chinese.'
    output = finish(start(), question)
    assert output == replies_of_pytorch(question)
    assert max(map(len, AutoTokenizer.from_pretrained(checkpoint("smollm2"))(list(output))["input_ids"])) > 1


def test_it_goes_on_after_the_state_is_full():
    output = finish(start("--capacity=64"), ENDLESS, "word " * 64, CAPITAL)
    assert "[the state is full" in output
    assert output.endswith(f"the state holds 64; see --capacity]\n{replies_of_pytorch(CAPITAL)}")


def test_ctrl_c_stops_only_the_reply():
    with start("--capacity=512") as process:
        print(ENDLESS, file=process.stdin, flush=True)
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert "Paris" in finish(process, CAPITAL).partition("[stopped]")[2]


@pytest.mark.parametrize("name, words", [(None, "config"), ("tiny", "no chat template")])
def test_a_folder_that_will_not_do(name, words, tmp_path):
    process = start(model=decoder_file(name, "fp32").parent if name else tmp_path)
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert words in errors
    assert "Traceback" not in errors


def test_a_checkpoint_is_converted_once(tmp_path):
    folder = converted(str(checkpoint("tiny")), "int8", tmp_path)
    (folder / "model.onnx").write_text("untouched")
    assert converted(str(checkpoint("tiny")), "int8", tmp_path) == folder
    assert (folder / "model.onnx").read_text() == "untouched"
    assert converted(str(checkpoint("tiny")), "int4", tmp_path) != folder
