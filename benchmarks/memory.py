"""What each process holds in training: weights and optimizer state, and activations.

torchrun --standalone --nproc-per-node 2 -m benchmarks.memory
"""

import torch

import vmt
from benchmarks.training import random_batch
from vmt.base import world
from vmt.base.hardware import pick_device
from vmt.tasks.classification.objective import Classification
from vmt.train.memory import saved_bytes
from vmt.train.optimizers import make_optimizer
from vmt.train.parallel import DistributedTeam
from vmt.train.settings import Settings
from vmt.train.stepper import Stepper


def say(line: str) -> None:
    if world.rank() == 0:
        print(line, flush=True)


def state(name: str, settings: Settings) -> None:
    objective = Classification(vmt.create("vit_s16"))
    optimizer = make_optimizer(objective.model, settings)
    objective.team = DistributedTeam(settings, objective.model.device)
    stepper = Stepper(objective, optimizer, settings, 10)
    stepper.take(random_batch(2, 224, objective.model.device))
    held = [*stepper.own.values(), *(value for each in optimizer.state.values() for value in each.values())]
    say(f"  {name:<28}{sum(each.untyped_storage().nbytes() for each in held) / 1e6:7.1f} MB")


def activations(checkpointing: bool) -> None:
    model, settings = vmt.create("vit_l16"), Settings(checkpointing=checkpointing)
    objective = Stepper(
        Classification(model), torch.optim.SGD(model.to(pick_device()).parameters()), settings, 10
    ).objective
    one, two = (saved_bytes(objective, random_batch(count, 224, model.device)) for count in (1, 2))
    say(f"  {'checkpointing' if checkpointing else 'plain':<28}{(two - one) / 1e6:7.1f} MB")


if __name__ == "__main__":
    say(f"ViT-S/16 with AdamW on {world.size()} processes: each one's weights and optimizer state")
    for way, flags in (("DDP", {}), ("FSDP2", {"parallel": "fsdp"}), ("tensor parallel", {"tensor_parallel": 2})):
        state(way, Settings(**flags))
    if world.rank() == 0:
        say("ViT-L/16, 24 layers: what a forward pass holds for each picture")
        activations(False)
        activations(True)
