"""One of two DDP ranks that refresh twice and stop inside the second epoch: FOLDER RANK."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from daskdedup.errors import InputError
from daskdedup.training import EpochLoader, NeighborBatchSampler, refresh_neighbors


def setup(folder):
    torch.manual_seed(0)
    # Every step is element-wise, so a row's vector does not depend on the batch that it is in.
    model = nn.Sequential(nn.Dropout(0.2), nn.BatchNorm1d(6), nn.PReLU(6))
    dataset = torch.utils.data.TensorDataset(torch.arange(101), torch.randn(101, 6))
    sampler = NeighborBatchSampler(len(dataset), 4, folder=folder / "plans")
    return model, dataset, sampler, EpochLoader(dataset, batch_sampler=sampler)


def embed(model, batch):
    return model(batch[1])


def main(folder, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    plain, dataset, sampler, loader = setup(folder)
    model = nn.parallel.DistributedDataParallel(plain)
    optimizer, log = torch.optim.SGD(model.parameters(), 0.1), {"batches": [], "embedded": 0}

    def counted(model, batch):
        log["embedded"] += len(batch[0])
        return embed(model, batch)

    for epoch in range(2):
        refresh_neighbors(sampler, model, dataset, counted, epoch=epoch, batch_size=16)
        if rank == 0:
            torch.save(plain.state_dict(), folder / f"model-{epoch}.pt")
        for step, (rows, inputs) in enumerate(loader, 1):
            optimizer.zero_grad()
            (model(inputs) - 1).square().mean().backward()
            optimizer.step()
            log["batches"].append(rows.tolist())
            if (epoch, step) == (1, 3):
                log["checkpoint"] = loader.state_dict()
                break
    try:
        refresh_neighbors(sampler, model, dataset, lambda *given: embed(*given) / 0, epoch=2)
    except InputError as error:
        log["error"] = str(error)
    (folder / f"{rank}.json").write_text(json.dumps(log))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
