"""One rank of a real training job: `trainers.py FRAMEWORK FOLDER first|resumed`.

The first job trains through all epochs and saves checkpoints on the way. The resumed job goes on
from each. Every rank writes down the (epoch, row) pairs of each step that it trained on.
"""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from daskdedup import streams
from daskdedup.training import EpochLoader, StreamSampler

ROWS, BATCH, EPOCHS = 48, 2, 4
STREAM = streams.arange(ROWS).shuffle(0)
STOPS = 3, 12, 42  # on two ranks: in epoch 0, at its end, and in epoch 3


def join(folder, job):
    """Meet through a file: a TCP store would listen on every interface."""
    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", f"file://{folder}/{job}.store", rank=rank, world_size=world)


def loss(model, batch):
    return model(batch.float()[:, None]).square().mean()


def ddp(folder, job):
    loaders = {
        stop: EpochLoader(range(ROWS), BATCH, sampler=StreamSampler(STREAM), num_workers=2)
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
                if not stop and dist.get_rank() == 0:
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
            # As in docs/samplers.md: Lightning counts the batches done on the old number of ranks.
            loader, count = self.trainer.train_dataloader, self.trainer.fit_loop.epoch_loop
            if loader.batches_left:
                done = count.batch_progress.current
                done.ready = done.started = len(loader) - loader.batches_left
                done.processed = done.completed = done.ready

        def training_step(self, batch, _):
            self.steps.append([(self.current_epoch, row) for row in batch.tolist()])
            return loss(self.layer, batch)

        def predict_step(self, batch):
            return batch

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-6)

    stops = [*STOPS, "epoch"] if job == "resumed" else [None]
    loaders = [EpochLoader(range(ROWS), BATCH, sampler=STREAM, num_workers=2) for _ in stops]
    assert not dist.is_initialized()
    for stop, loader in zip(stops, loaders, strict=True):
        saving = {"dirpath": folder, "save_top_k": -1, "auto_insert_metric_name": False}
        callbacks = [
            ModelCheckpoint(filename="{step}", every_n_train_steps=3, **saving),
            ModelCheckpoint(filename="epoch{epoch}", every_n_epochs=1, **saving),
        ]
        trainer = pl.Trainer(
            accelerator="cpu",
            devices=int(os.environ["WORLD_SIZE"]),
            strategy=FileDDP(),
            max_epochs=EPOCHS,
            callbacks=None if stop else callbacks,
            enable_checkpointing=not stop,
            logger=False,
            enable_progress_bar=False,
        )
        model, name = Model(), "epoch0" if stop == "epoch" else stop
        trainer.fit(model, loader, ckpt_path=stop and folder / f"{name}.ckpt")
        yield stop, model.steps
    rows = torch.cat(trainer.predict(model, EpochLoader(range(ROWS), BATCH))).tolist()
    assert rows == list(range(dist.get_rank(), ROWS, dist.get_world_size()))


def accelerate(folder, job):
    from accelerate import Accelerator

    join(folder, job)
    accelerator = Accelerator(cpu=True)
    assert accelerator.num_processes == dist.get_world_size()
    model = accelerator.prepare(torch.nn.Linear(1, 1))
    for stop in STOPS if job == "resumed" else [None]:
        sampler = StreamSampler(STREAM, num_replicas=1, rank=0)
        plain = torch.utils.data.DataLoader(range(ROWS), BATCH, sampler=sampler, num_workers=2)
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
    framework, folder, job = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    runs = {str(stop): steps for stop, steps in globals()[framework](folder, job)}
    (folder / f"{job}-{os.environ['RANK']}.json").write_text(json.dumps(runs))
    dist.barrier()
    dist.destroy_process_group()
