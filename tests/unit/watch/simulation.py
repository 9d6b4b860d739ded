from gpudoctor.model.gpu import Client, Gpu, Memory, Target
from gpudoctor.watch.stats import Sample

_GPU = Gpu("GPU-0", "Fake GPU")
DEVICE = Target(_GPU, _GPU)


def feed(stats, numbers, size=lambda number: 1000 + number * 7919 % 1009):
    """PID 1 holds `size`, beside a worker that is replaced every 300 samples."""
    (device,) = stats.devices
    for number in numbers:
        worker = 2 + number // 300
        for pid in (1, worker) if number % 300 == 0 else ():
            device.meet(Client(pid, "compute", None, "live", "python"), in_job=True)
        held = {1: size(number), worker: 10}
        used = sum(held.values())
        device.add(Sample(number / 5, Memory(10**6, used, 10**6 - used, 0), held, 50))
        if number % 50 == 0:
            stats.end_round()
