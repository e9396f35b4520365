"""One rank of real training jobs: `trainers.py FOLDER`.

On two ranks, each job trains through all epochs and saves checkpoints on the way, and is then made
anew and resumed from each. Other numbers of ranks only resume. Every rank writes down the epoch and
the rows of each batch that it trained on, and daskdedup's warnings.
"""

import gc
import json
import logging
import multiprocessing
import os
import sys
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import BatchSampler, ConcatDataset, DataLoader

from daskdedup import streams, training
from daskdedup.training import EpochLoader, StreamSampler

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
# Neither ranks nor batches divide the rows. Two ranks have 8 batches an epoch, in steps of 3, 3, 2.
ROWS, BATCH, ACCUMULATE, EPOCHS = 43, 3, 3, 3
STEPS = {11: 4, 16: 6}  # the batches and the steps done inside the second epoch, and at its end
STREAM = streams.arange(ROWS).shuffle(0)
DATA = [{"row": row} for row in range(ROWS)]
SAMPLERS = {
    "rows": lambda **place: StreamSampler(STREAM, **place),
    "weighted": lambda **place: training.DistributedWeightedSampler(DATA, range(ROWS), **place),
    "mixture": lambda **place: training.MixtureSampler(
        ConcatDataset([DATA[:30], DATA[30:]]), [1, 1], **place
    ),
    "balanced": lambda **place: training.CostBalancedSampler(
        range(ROWS), batch_size=BATCH, **place
    ),
    "batches": lambda **place: StreamSampler(STREAM.batch(BATCH), **place),
    "neighbors": lambda **place: training.NeighborBatchSampler(
        np.random.default_rng(0).normal(size=(ROWS, 4)), BATCH, **place
    ),
    "endless": lambda **place: StreamSampler(STREAM.repeat(), **place),
}
BATCHED = "batches", "neighbors"


class Job(NamedTuple):
    trainer: str
    way: str = "supported"
    sampler: str = "rows"
    workers: int = 0

    def __str__(self):
        return "-".join(map(str, self))

    def loader(self, kind, sampler=None):
        sampler = SAMPLERS[self.sampler]() if sampler is None else sampler
        if self.sampler in BATCHED:
            batches = {"batch_sampler": sampler}
        elif self.way == "torch_batches":
            batches = {"batch_sampler": BatchSampler(sampler, BATCH, False)}
        elif self.way == "batches_as_sampler":
            return kind(Columns(), None, sampler=BatchSampler(sampler, BATCH, False))
        else:
            batches = {"sampler": sampler, "batch_size": BATCH}
        return kind(DATA, **batches, num_workers=self.workers, persistent_workers=self.workers > 0)


FOUR = "transformers", "accelerate", "lightning", "fabric"
JOBS = [
    *(Job(trainer, sampler=name) for trainer in FOUR for name in SAMPLERS if name != "endless"),
    *(Job(trainer, workers=2) for trainer in ("ddp", *FOUR)),
    *(Job(trainer, "plain", name) for trainer in ("transformers", "fabric") for name in BATCHED),
    *(Job("transformers", way) for way in ("private", "one_rank", "own_ranks", "loader", "plain")),
    *(Job("accelerate", way) for way in ("one_rank", "own_ranks", "batches_as_sampler")),
    Job("accelerate", "split_batches"),
    *(
        Job("accelerate_own", way, name)
        for way in ("skip", "stateful")
        for name in ("rows", "batches")
    ),
    Job("lightning", "plain", workers=2),
    Job("lightning", "plain", "batches"),
    Job("lightning", "plain", "neighbors"),
    Job("lightning", "torch_batches"),
    Job("lightning", "old_hook"),
    Job("fabric", "plain"),
]
ENDLESS = [Job(trainer, sampler="endless") for trainer in ("transformers", "lightning")]
DISPATCH = Job("accelerate", "dispatch_batches")
ANY_RANKS = [
    Job("ddp", workers=2),
    Job("lightning", "old_hook"),
    *(Job(trainer, sampler=name) for trainer in FOUR[1:] for name in ("rows", "batches")),
    Job("transformers"),
]
PLACES = {
    "one_rank": {"num_replicas": 1, "rank": 0},
    "own_ranks": {"num_replicas": WORLD, "rank": RANK},
}


class Columns:
    def __len__(self):
        return ROWS

    def __getitem__(self, rows):
        return {"row": torch.tensor(rows)}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen, self.epoch = torch.nn.Parameter(torch.ones(1)), [], None

    def forward(self, row):
        self.seen.append([self.epoch, row.tolist()])
        return {"loss": (self.weight * row).mean()}


def ddp(job, folder, stop):
    model, loader = Model(), job.loader(EpochLoader)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    if stop:
        loader.load_state_dict(json.loads((folder / f"{stop}.json").read_text()))
    for model.epoch in range(loader.epoch, EPOCHS):
        for batch in loader:
            parallel(**batch)["loss"].backward()
            if not stop and RANK == 0:
                (folder / f"{len(model.seen)}.json").write_text(json.dumps(loader.state_dict()))
    return model.seen


def transformers(job, folder, stop, sampler=None, batch=BATCH):
    import transformers as hf

    if sampler is None:
        sampler = SAMPLERS[job.sampler](**PLACES.get(job.way, {}))

    class Trainer(hf.Trainer):
        def get_train_dataloader(self):
            kind = {"loader": EpochLoader, "plain": DataLoader}.get(job.way)
            return job.loader(kind) if kind else super().get_train_dataloader()

        def _get_train_sampler(self, *dataset):
            return super()._get_train_sampler(*dataset) if job.way == "supported" else sampler

    class Watch(hf.TrainerCallback):
        def on_epoch_begin(self, args, state, control, **_):
            model.epoch = int(state.epoch or 0)

        def on_step_end(self, args, state, control, **_):
            control.should_save = not stop and state.global_step in STEPS.values()

    arguments = hf.TrainingArguments(
        folder,
        per_device_train_batch_size=batch,
        gradient_accumulation_steps=2
        * ACCUMULATE
        // WORLD,  # a step has the same rows on any ranks
        num_train_epochs=EPOCHS,
        max_steps=8 if job.sampler == "endless" else -1,
        dataloader_num_workers=job.workers,
        dataloader_persistent_workers=job.workers > 0,
        dataloader_pin_memory=False,
        save_strategy="no",
        use_cpu=True,
        ddp_backend="gloo" if WORLD > 1 else None,
        ddp_find_unused_parameters=False,
        report_to=[],
        disable_tqdm=True,
    )
    model = Model()
    # The model takes no "text", so this also shows that the trainer's collator is in use.
    rows = [{**row, "text": 0} for row in DATA]
    trainer = Trainer(model, arguments, train_dataset=rows, callbacks=[Watch()])
    trainer.remove_callback(hf.PrinterCallback)
    if job.way == "supported":
        training.use_sampler(trainer, sampler)
    assert trainer.get_train_dataloader().num_workers == job.workers
    trainer.train(resume_from_checkpoint=stop and str(folder / f"checkpoint-{STEPS[stop]}"))
    return model.seen


def accelerate(job, folder, stop):
    from accelerate import Accelerator, DataLoaderConfiguration

    options = {way: True for way in ("split_batches", "dispatch_batches") if way == job.way}
    accelerator = Accelerator(
        cpu=True,
        gradient_accumulation_steps=ACCUMULATE,
        dataloader_config=DataLoaderConfiguration(**options),
    )
    assert accelerator.num_processes == WORLD
    model, sampler = Model(), SAMPLERS[job.sampler](**PLACES.get(job.way, {}))
    plain = job.loader(DataLoader, sampler)
    if job.way == "split_batches":
        plain = DataLoader(DATA, BATCH * WORLD, sampler=sampler)
    parallel, loader = accelerator.prepare(model, plain)
    if stop:
        sampler.load_state_dict(json.loads((folder / f"{stop}.json").read_text()))
    for model.epoch in range(sampler.epoch, EPOCHS):
        each = 1 if job.sampler in BATCHED else BATCH
        if job.way == "one_rank":  # as release 0.1.0's manual had it
            loader.set_epoch(model.epoch)
            each = loader.total_batch_size
        for step, batch in enumerate(loader, 1):
            with accelerator.accumulate(parallel):
                accelerator.backward(parallel(**batch)["loss"])
            if not stop and accelerator.is_main_process:
                state = sampler.state_dict(consumed=step * each)
                (folder / f"{len(model.seen)}.json").write_text(json.dumps(state))
    return model.seen


def accelerate_own(job, folder, stop):
    """Accelerate's own two ways to resume, in which the sampler loads no checkpoint."""
    from accelerate import Accelerator, DataLoaderConfiguration

    stateful = job.way == "stateful"
    options = DataLoaderConfiguration(use_stateful_dataloader=stateful)
    accelerator = Accelerator(cpu=True, dataloader_config=options)
    model, loader = Model(), accelerator.prepare(job.loader(DataLoader))
    first, done = divmod(stop or 0, len(loader))
    if stateful and done:
        accelerator.load_state(folder / str(stop))
    for model.epoch in range(first, EPOCHS):
        skips = done and not stateful and model.epoch == first
        batches = accelerator.skip_first_batches(loader, done) if skips else loader
        batches.set_epoch(model.epoch)
        for batch in batches:
            model(**batch)
            if stateful and not stop and len(model.seen) in STEPS:
                accelerator.save_state(folder / str(len(model.seen)))
    return model.seen


def lightning_trainer(**options):
    import lightning as pl

    return pl.Trainer(
        accelerator="cpu",
        devices=WORLD,
        strategy="ddp" if WORLD > 1 else "auto",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing="callbacks" in options,
        **options,
    )


def lightning_module(old_hook=False):
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.stepped = Model(), 0

        def on_train_start(self):
            if old_hook:  # release 0.1.0's manual asked for this
                loader = self.trainer.train_dataloader
                done = self.trainer.fit_loop.epoch_loop.batch_progress.current
                if done.ready and loader.batches_left:
                    done.completed += len(loader) - loader.batches_left - done.ready

        def training_step(self, batch):
            self.model.epoch = self.current_epoch
            return self.model(**batch)

        def on_before_optimizer_step(self, optimizer):
            self.stepped = len(self.model.seen)

        def on_train_epoch_end(self):
            assert self.stepped == len(self.model.seen), "the last gradients were not applied"

        def predict_step(self, batch):
            return batch["row"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-6)

    return Module()


def lightning(job, folder, stop):
    from lightning.pytorch.callbacks import ModelCheckpoint

    options = {"max_steps": 8} if job.sampler == "endless" else {"max_epochs": EPOCHS}
    if not stop:
        saving = {"dirpath": folder, "save_top_k": -1, "auto_insert_metric_name": False}
        options["callbacks"] = [
            ModelCheckpoint(filename="{step}", every_n_train_steps=2, **saving),
            ModelCheckpoint(filename="epoch{epoch}", every_n_epochs=1, **saving),
        ]
    plain = job.way == "plain"
    trainer = lightning_trainer(
        accumulate_grad_batches=ACCUMULATE,
        use_distributed_sampler=not (plain and job.sampler in BATCHED),
        **options,
    )
    module = lightning_module(old_hook=job.way == "old_hook")
    saved = stop and folder / f"{STEPS.get(stop, 'epoch0')}.ckpt"
    trainer.fit(module, job.loader(DataLoader if plain else EpochLoader), ckpt_path=saved)
    return module.model.seen


def fabric(job, folder, stop):
    from lightning import Fabric

    fabric = Fabric(accelerator="cpu", devices=WORLD, strategy="ddp" if WORLD > 1 else "auto")
    fabric.launch()
    model, sampler, plain = Model(), SAMPLERS[job.sampler](), job.way == "plain"
    loader = job.loader(DataLoader if plain else EpochLoader, sampler)
    parallel = fabric.setup(model)
    batches = fabric.setup_dataloaders(
        loader, use_distributed_sampler=not (plain and job.sampler in BATCHED)
    )
    state = {"model": parallel, "place": sampler if plain else batches}
    if stop:
        fabric.load(folder / f"{stop}.ckpt", state)
    for model.epoch in range((sampler if plain else loader).epoch, EPOCHS):
        for step, batch in enumerate(batches, 1):
            with fabric.no_backward_sync(parallel, enabled=step % ACCUMULATE > 0):
                fabric.backward(parallel(**batch)["loss"])
            if not stop and len(model.seen) in STEPS:
                fabric.save(folder / f"{len(model.seen)}.ckpt", state)
    return model.seen


def stops(job):
    """The batches after which the job is resumed."""
    if job == DISPATCH:
        return [11]  # it fails on a pass with no rows
    if job.trainer != "lightning" or job.sampler == "endless":
        return [*STEPS]
    # Lightning also saves after an epoch, and itself warns of a plain loader inside one.
    return [8, 16] if job.way == "plain" else [8, *STEPS]


def once(folder):
    """What is tried once, on two ranks: mistakes, prediction and tensor parallelism."""
    from accelerate import Accelerator

    def rows_of(loader):
        return [row for batch in loader for row in batch["row"].tolist()]

    def prepared(loader, mesh=None):
        accelerator = Accelerator(cpu=True)
        accelerator._prepare_device_mesh = lambda: mesh  # it makes one only of GPUs
        return accelerator.prepare(loader)

    def loaded():
        sampler = StreamSampler(STREAM)
        sampler.load_state_dict(sampler.state_dict(consumed=BATCH))
        return transformers(job, folder / "loaded", None, sampler)

    def checkpoint(of_loader, steps):
        loader = job.loader(EpochLoader)
        batches = prepared(loader)
        for step, _ in enumerate(batches, 1):
            if step == steps:
                return (loader if of_loader else loader.sampler).state_dict()["position"]

    def fit(job, kind):
        lightning_trainer(max_epochs=1).fit(lightning_module(), job.loader(kind))

    def predict(job):
        batches = lightning_trainer().predict(lightning_module(), job.loader(EpochLoader))
        return torch.cat(batches).tolist()

    job, mesh = Job("transformers"), init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp"))
    given = {"num_replicas": mesh["dp"].size(), "rank": mesh["dp"].get_local_rank()}
    four = StreamSampler(STREAM, num_replicas=4, rank=RANK)
    return {
        "trainer with a loaded sampler": loaded,
        "trainer with larger steps": lambda: transformers(job, folder / str(job), 11, batch=5),
        "accelerate with other ranks": lambda: rows_of(prepared(job.loader(DataLoader, four))),
        "accelerate with no consumed": lambda: checkpoint(False, 2),
        "accelerate with no consumed at the end": lambda: checkpoint(False, 8),
        "accelerate with the loader's checkpoint": lambda: checkpoint(True, 2),
        "lightning divides": lambda: fit(Job("", "batches_as_sampler"), EpochLoader),
        "lightning rebuilds batches": lambda: fit(Job("", sampler="batches"), DataLoader),
        "lightning rebuilds neighbors": lambda: fit(Job("", sampler="neighbors"), DataLoader),
        "lightning predicts rows": lambda: predict(job),
        "lightning predicts neighbors": lambda: predict(Job("", sampler="neighbors")),
        "mesh": lambda: rows_of(job.loader(EpochLoader, StreamSampler(STREAM, **given))),
        "mesh under accelerate": lambda: rows_of(prepared(job.loader(DataLoader), mesh)),
    }


def record(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outcome = {"result": function(*arguments)}
        except Exception:
            outcome = {"error": traceback.format_exc()}
    dist.barrier()
    gc.collect()
    gc.freeze()  # the trainers collect garbage at each start, which is slow over all their modules
    ours = [str(warning.message) for warning in caught if warning.category is RuntimeWarning]
    return outcome | {"warnings": ours}


def main(folder):
    # Meet through a file: a TCP store would listen on every interface.
    dist.init_process_group("gloo", f"file://{folder}/{WORLD}.store", rank=RANK, world_size=WORLD)
    logging.disable(logging.INFO)
    records = {}
    for job in [*JOBS, *ENDLESS, DISPATCH] if WORLD == 2 else ANY_RANKS:
        (own := folder / str(job)).mkdir(exist_ok=True)
        for stop in [None] * (WORLD == 2) + stops(job):
            records[f"{job} {stop}"] = record(globals()[job.trainer], job, own, stop)
    if WORLD == 2:
        records |= {name: record(function) for name, function in once(folder).items()}
    (folder / f"{WORLD}-{RANK}.json").write_text(json.dumps(records))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    # On Python 3.11, a fork while one of gloo's threads enters the interpreter hangs the child.
    multiprocessing.set_start_method("forkserver")
    collating = ["transformers.trainer_utils", "transformers.data.data_collator"] * (WORLD == 2)
    multiprocessing.set_forkserver_preload(["daskdedup.training", *collating])
    main(Path(sys.argv[1]))
