"""Runs one script for each line of standard input, in a forked process, and prints its status.

Importing the trainers takes far longer than these runs do, so the runs share the imports. A line
is a JSON list: a file for the output, changes to the environment, the script and its arguments.
"""

import json
import multiprocessing
import os
import runpy
import sys

import accelerate  # noqa: F401
import lightning  # noqa: F401
import torch._dynamo
from transformers import BertForSequenceClassification, Trainer  # noqa: F401


def note_unpickling():
    def hook(event, arguments):
        if event == "pickle.find_class":
            print("UNPICKLED", *arguments, flush=True)

    def load(self):
        print("UNPICKLED with weights_only", flush=True)
        return original(self)

    sys.addaudithook(hook)
    # This one is written in Python, and raises no audit event.
    original = torch._weights_only_unpickler.Unpickler.load
    torch._weights_only_unpickler.Unpickler.load = load


def run(output, environment, *arguments):
    os.environ.update(environment)
    with open(output, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    note_unpickling()
    sys.argv[:] = arguments
    runpy.run_path(arguments[0], run_name="__main__")


for line in sys.stdin:
    process = multiprocessing.get_context("fork").Process(target=run, args=json.loads(line))
    process.start()
    process.join(120)
    process.kill()
    print(process.exitcode, flush=True)
