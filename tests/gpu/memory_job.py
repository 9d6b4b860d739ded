"""GPT-2 under plain torch, DDP, Lightning or the transformers Trainer, with a mistake or a cure.

It prints the sizes that the model itself gives, and the most that it allocated.
"""

import argparse
import json
import os
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel

parser = argparse.ArgumentParser()
parser.add_argument("loop", choices=["plain", "ddp", "lightning", "trainer"])
parser.add_argument("--batch", type=int, default=2)
parser.add_argument("--length", type=int, default=512)
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--gib", type=float, help="the most that torch may have")
parser.add_argument("--evaluate", type=int, default=0, help="batches, before training")
for flag in ("no-grad", "leak", "bucket-view", "fused", "shard", "checkpoint"):
    parser.add_argument(f"--{flag}", action="store_true")
options = parser.parse_args()

if options.gib:
    share = options.gib * 2**30 / torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(share)
torch.manual_seed(0)
with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config(vocab_size=8192, use_cache=False))
if options.checkpoint:
    model.gradient_checkpointing_enable()
weights = sum(one.nbytes for one in model.parameters())
tokens = torch.randint(0, 8192, (options.batch * options.steps, options.length))
kept = []


def loss_of(network, batch):
    output = network(batch, labels=batch)  # forward
    if options.leak:
        kept.append(output.logits.detach().softmax(-1))  # leak
    return output.loss


def evaluate():
    model.eval()
    total = 0
    with torch.set_grad_enabled(not options.no_grad):
        for _ in range(options.evaluate):
            batch = tokens[: options.batch].cuda()
            total += model(batch, labels=batch).loss  # kept
    model.train()


def adam():
    return torch.optim.AdamW(model.parameters(), fused=options.fused or None)


def plain(network, optimizer):
    for batch in tokens.split(options.batch):
        loss = loss_of(network, batch.cuda())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss.item(), torch.rand(1, device="cuda").item()


def ddp():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    torch.distributed.init_process_group("gloo" if os.environ["WORLD_SIZE"] != "1" else "nccl")
    network = torch.nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=options.bucket_view
    )
    if options.shard:
        plain(network, ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW))
    else:
        plain(network, adam())
    torch.distributed.destroy_process_group()


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return loss_of(self.model, batch)

        def configure_optimizers(self):
            return adam()

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    loader = torch.utils.data.DataLoader(tokens, options.batch)
    lightning.Trainer(max_epochs=1, devices=1, **quiet).fit(Module(), loader)


def trainer():
    from transformers import Trainer, TrainingArguments

    class Leaking(Trainer):
        def compute_loss(self, model, inputs, **_):
            return loss_of(model, inputs["input_ids"])

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=options.batch,
            num_train_epochs=1,
            save_strategy="no",
            report_to=[],
        )
        Leaking(model, arguments, train_dataset=[{"input_ids": row} for row in tokens]).train()


evaluate()
sizes = {"weights": weights, "evaluation": torch.cuda.max_memory_allocated()}
loops = {"plain": lambda: plain(model, adam()), "ddp": ddp, "lightning": lightning}
result = loops.get(options.loop, trainer)()
peak = torch.cuda.max_memory_allocated()
sizes["requested"] = torch.cuda.memory_stats()["requested_bytes.all.peak"]
os.write(1, f"\nRESULT {json.dumps({**sizes, 'peak': peak, 'result': result})}\n".encode())
