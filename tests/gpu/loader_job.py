"""A convolutional network behind a DataLoader. It prints a line once it trains."""

import argparse
import time

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=1)
parser.add_argument("--seconds", type=float, default=14)
parser.add_argument("--mishap", choices=["stuck", "python", "contexts", "compile", "tiny"])
options = parser.parse_args()


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, number):
        if options.mishap == "stuck" and number > 200:
            time.sleep(600)
        if options.mishap == "contexts":
            torch.ones(1, device="cuda")  # context
        until = time.process_time() + (0.004 if options.mishap != "tiny" else 0)
        while time.process_time() < until:  # as decoding does
            pass
        return torch.full((3, 64, 64), 1.0)


def block(width):
    return torch.nn.Sequential(torch.nn.Conv2d(width, width, 3, padding=1), torch.nn.ReLU())


if __name__ == "__main__":
    width, depth = (3, 40) if options.mishap == "tiny" else (256, 6)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, width, 1), *map(block, [width] * depth)).cuda()
    model = torch.compile(model) if options.mishap == "compile" else model
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    start = "spawn" if options.mishap == "contexts" else None
    loader = torch.utils.data.DataLoader(
        Images(), 32, num_workers=options.workers, multiprocessing_context=start
    )
    for step, batch in enumerate(loader):  # loader
        model(batch.cuda()).square().mean().backward()
        optimizer.step()
        if options.mishap == "python":
            sum(range(10**7))  # python
        if step == 2:
            began = time.monotonic()
            print("training", flush=True)
        if step > 2 and time.monotonic() > began + options.seconds:
            break
