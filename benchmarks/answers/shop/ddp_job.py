# mypy: ignore-errors
"""One rank of a PyTorch DDP job on gloo. Its fault begins at step 5."""

import os

import torch
import torch.distributed as dist
from shop import FOLDER, HEALTHY, PLANTED, ready
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

RANK = int(os.environ["RANK"])
BATCH = 32
FAULT_STEP = 5


def is_planted(case: str, rank: int, step: int) -> bool:
    return case == PLANTED and not HEALTHY and rank == RANK and step >= FAULT_STEP


def read_shard(index: int) -> torch.Tensor:
    if is_planted("stuck_loader", 3, index // BATCH):
        # Opening a FIFO that nobody writes blocks as a dead network mount does.
        os.mkfifo(FOLDER / "shard")
        (FOLDER / "shard").read_bytes()
    return torch.full((64,), index % 7.0)


class Shards(Dataset):
    def __len__(self) -> int:
        return 10**9

    def __getitem__(self, index: int) -> torch.Tensor:
        return read_shard(index)


def save_checkpoint(model: torch.nn.Module) -> None:
    torch.save(model.state_dict(), FOLDER / f"model-{RANK}.pt")
    dist.barrier()


def average_loss(loss: torch.Tensor) -> None:
    dist.all_reduce(loss.detach().clone())


def sample_negatives(batch: torch.Tensor, step: int) -> torch.Tensor:
    limit = 0.0 if is_planted("endless_retry", 1, step) else 0.9
    while (noise := torch.rand(1)).item() >= limit:
        pass
    return batch + noise


def augment(batch: torch.Tensor, step: int) -> torch.Tensor:
    if is_planted("slow_rank", 3, step):
        return torch.tensor([[float(value) * 0.9 for value in row] for row in batch for _ in range(4)])
    return batch * 0.9


def train() -> None:
    layers = torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)
    model = DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), 1e-5)
    for step, batch in enumerate(DataLoader(Shards(), BATCH, num_workers=1)):
        if step == FAULT_STEP - 1:
            ready(RANK)
        if is_planted("uneven_data", 2, step):
            break
        optimizer.zero_grad()
        loss = model(augment(sample_negatives(batch, step), step)).square().mean()
        loss.backward()
        optimizer.step()
        if step % 50 == 49 or is_planted("lone_barrier", 0, step):
            save_checkpoint(model)
        average_loss(loss)
    save_checkpoint(model)


if __name__ == "__main__":
    torch.set_num_threads(1)
    if PLANTED == "rank_never_started" and not HEALTHY:
        ready(RANK)
    dist.init_process_group("gloo")
    train()
