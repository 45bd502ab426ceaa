"""Loading a model as the server that `TEST_SERVER` names does, in a new process for each rank."""

import hashlib
import importlib
import multiprocessing
import os
import socket
import traceback
from dataclasses import dataclass, field
from pathlib import Path

SERVER = os.environ["TEST_SERVER"]
_TIMEOUT = 600

# The server is imported once, and every rank is forked from that process.
_forking = multiprocessing.get_context("forkserver")
_forking.set_forkserver_preload([f"{SERVER}_rank"])


class RankError(Exception):
    """Its message is the rank's traceback."""


@dataclass
class Rank:
    #: The dtype, shape and hash of each parameter.
    parameters: dict = field(default_factory=dict)
    served_name: str = ""
    #: Through system calls, while the model took its weights.
    bytes_read: int = 0
    #: The device that each call of `iterate_weights` asked for. It is given the CPU.
    devices: list = field(default_factory=list)


def load(model, *flags, ranks=1, before=None, afresh=False):
    """Return a `Rank` for each. "{rank}" in `model` is its number, and it first calls `before`.

    With `afresh` it imports the server itself, for settings that are read during the import.
    """
    context = multiprocessing.get_context("spawn") if afresh else _forking
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    started = []
    try:
        for rank in range(ranks):
            receiver, sender = context.Pipe(duplex=False)
            job = (str(model).replace("{rank}", str(rank)), flags, rank, ranks, port)
            process = context.Process(target=_run, args=(sender, dict(os.environ), before, job))
            process.start()
            sender.close()
            started.append((process, receiver))
        return [_result(receiver) for _, receiver in started]
    finally:
        for process, _ in started:
            process.kill()
            process.join()


def _result(receiver):
    assert receiver.poll(_TIMEOUT), "the rank did not finish"
    if isinstance(result := receiver.recv(), str):
        raise RankError(result)
    return result


def _run(sender, environment, before, job):
    os.environ.clear()
    os.environ.update(environment)
    try:
        server = importlib.import_module(f"{SERVER}_rank")
        rank = _watched(server.DefaultModelLoader)
        if before:
            before()
        model, rank.served_name = server.load(*job)
        rank.parameters = {name: describe(each) for name, each in model.named_parameters()}
        sender.send(rank)
    except BaseException:
        sender.send(traceback.format_exc())


def _watched(loader_class):
    import tensorkeep.torch

    rank = Rank()
    load_weights, iterate_weights = loader_class.load_weights, tensorkeep.torch.iterate_weights

    def counting(*args, **kwargs):
        start = _bytes_read()
        result = load_weights(*args, **kwargs)
        rank.bytes_read = _bytes_read() - start
        return result

    def noting(paths, device, **options):
        rank.devices.append(device)
        return iterate_weights(paths, "cpu", **options)

    loader_class.load_weights, tensorkeep.torch.iterate_weights = counting, noting
    return rank


def _bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def describe(parameter):
    import torch

    content = parameter.detach().contiguous().view(-1).view(torch.uint8).numpy()
    return str(parameter.dtype), tuple(parameter.shape), hashlib.sha256(content).hexdigest()
