"""One rank of a real training job: `trainers.py FRAMEWORK FOLDER first|resumed`.

The first job trains through all epochs and saves checkpoints on the way. The resumed job goes on
from each. Every rank writes down the (epoch, row) pairs of each step that it trained on.
"""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from daskdedup import streams
from daskdedup.training import EpochLoader, StreamSampler

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
ROWS, BATCH, EPOCHS = 48, 2, 4
STREAM = streams.arange(ROWS).shuffle(0)
STOPS = 3, 12, 42  # on two ranks: in epoch 0, at its end, and in epoch 3


def join(folder, job):
    """Meet through a file: a TCP store would listen on every interface."""
    dist.init_process_group(
        "gloo", f"file://{folder}/{job}-{WORLD}.store", rank=RANK, world_size=WORLD
    )


def workers(stop):
    """Workers are slow to start, so only the first job and one resumed run have them."""
    used = stop is None or (stop == STOPS[0] and WORLD == 3)
    return {"num_workers": 2, "persistent_workers": True} if used else {}


def loss(model, batch):
    return model(batch.float()[:, None]).square().mean()


def ddp(folder, job):
    loaders = {
        stop: EpochLoader(range(ROWS), BATCH, sampler=StreamSampler(STREAM), **workers(stop))
        for stop in (STOPS if job == "resumed" else [None])
    }
    join(folder, job)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    for stop, loader in loaders.items():
        if stop:
            loader.load_state_dict(json.loads((folder / f"{stop}.json").read_text()))
        steps = []
        for epoch in range(loader.epoch, EPOCHS):
            for batch in loader:
                loss(model, batch).backward()
                steps.append([(epoch, row) for row in batch.tolist()])
                if not stop and RANK == 0:
                    (folder / f"{len(steps)}.json").write_text(json.dumps(loader.state_dict()))
        yield stop, steps


def lightning(folder, job):
    import lightning as pl
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.strategies import DDPStrategy

    class FileDDP(DDPStrategy):
        def setup_distributed(self):
            if not dist.is_initialized():
                join(folder, job)
            super().setup_distributed()

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.steps = torch.nn.Linear(1, 1), []

        def on_train_start(self):
            # As in docs/samplers.md: Lightning counted the batches done on fewer ranks.
            if WORLD > 2:
                loader = self.trainer.train_dataloader
                done = self.trainer.fit_loop.epoch_loop.batch_progress.current
                if done.ready and loader.batches_left:
                    done.completed += len(loader) - loader.batches_left - done.ready

        def training_step(self, batch, _):
            self.steps.append([(self.current_epoch, row) for row in batch.tolist()])
            return loss(self.layer, batch)

        def predict_step(self, batch):
            return batch

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-6)

    stops = [*STOPS, "epoch"] if job == "resumed" else [None]
    loaders = [EpochLoader(range(ROWS), BATCH, sampler=STREAM, **workers(stop)) for stop in stops]
    if job == "first":
        stops.append("plain")
        loaders.append(
            torch.utils.data.DataLoader(range(ROWS), BATCH, sampler=StreamSampler(STREAM))
        )
    assert not dist.is_initialized()
    for stop, loader in zip(stops, loaders, strict=True):
        saving = {"dirpath": folder, "save_top_k": -1, "auto_insert_metric_name": False}
        callbacks = [
            ModelCheckpoint(filename="{step}", every_n_train_steps=3, **saving),
            ModelCheckpoint(filename="epoch{epoch}", every_n_epochs=1, **saving),
        ]
        trainer = pl.Trainer(
            accelerator="cpu",
            devices=WORLD,
            strategy=FileDDP(),
            max_epochs=EPOCHS,
            callbacks=None if stop else callbacks,
            enable_checkpointing=not stop,
            logger=False,
            enable_progress_bar=False,
        )
        model, name = Model(), "epoch0" if stop == "epoch" else stop
        trainer.fit(model, loader, ckpt_path=folder / f"{name}.ckpt" if job == "resumed" else None)
        yield stop, model.steps
    rows = torch.cat(trainer.predict(model, EpochLoader(range(ROWS), BATCH))).tolist()
    assert rows == list(range(RANK, ROWS, WORLD))


def accelerate(folder, job):
    from accelerate import Accelerator

    join(folder, job)
    accelerator = Accelerator(cpu=True)
    assert accelerator.num_processes == WORLD
    model = accelerator.prepare(torch.nn.Linear(1, 1))
    for stop in STOPS if job == "resumed" else [None]:
        sampler = StreamSampler(STREAM, num_replicas=1, rank=0)
        plain = torch.utils.data.DataLoader(range(ROWS), BATCH, sampler=sampler, **workers(stop))
        loader = accelerator.prepare(plain)
        if stop:
            sampler.load_state_dict(json.loads((folder / f"{stop}.json").read_text()))
        steps = []
        for epoch in range(sampler.epoch, EPOCHS):
            loader.set_epoch(epoch)
            for step, batch in enumerate(loader, 1):
                accelerator.backward(loss(model, batch))
                steps.append([(epoch, row) for row in batch.tolist()])
                if not stop and accelerator.is_main_process:
                    state = sampler.state_dict(consumed=step * loader.total_batch_size)
                    (folder / f"{len(steps)}.json").write_text(json.dumps(state))
        yield stop, steps


if __name__ == "__main__":
    # On Python 3.11, a fork while one of gloo's threads enters the interpreter hangs the child.
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(["daskdedup.training"])
    framework, folder, job = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    runs = {str(stop): steps for stop, steps in globals()[framework](folder, job)}
    (folder / f"{job}-{RANK}.json").write_text(json.dumps(runs))
    dist.barrier()
    dist.destroy_process_group()
