"""Ray actors each load their share of a model: `python load_shares.py MODEL [RANKS]`."""

import os
import sys

import ray

from tensorkeep.torch import load_rank


class Worker:
    def __init__(self, model: str, rank: int, world_size: int) -> None:
        # With no plan, the built-in one for the model's config.json is taken.
        self.weights = load_rank(model, rank=rank, world_size=world_size)

    def describe(self) -> str:
        size = sum(tensor.nbytes for tensor in self.weights.values())
        total = sum(tensor.double().sum().item() for tensor in self.weights.values())
        return f"{len(self.weights)} tensors, {size} bytes, sum {total:.6g}"


def main() -> None:
    model = os.path.abspath(sys.argv[1])
    world_size = int(sys.argv[2]) if len(sys.argv) > 2 else 2
    # On a cluster, call `ray.init()`, and name a path that every node sees.
    ray.init("local", num_cpus=world_size, include_dashboard=False, object_store_memory=100 << 20)
    actor = ray.remote(Worker)
    workers = [actor.remote(model, rank, world_size) for rank in range(world_size)]
    for rank, text in enumerate(ray.get([worker.describe.remote() for worker in workers])):
        print(f"rank {rank}: {text}")


if __name__ == "__main__":
    main()
