"""How --help groups the commands, and the examples that it ends with."""

GROUPS = {
    "Find and repair a fault": ["check", "fix", "explain", "faults"],
    "Start and follow a job": ["run", "pick", "jobs", "watch"],
    "Look after nodes": ["fleet", "policy", "history", "hook"],
}
EXAMPLES = {
    "": ["check", "fix", "run --count 1 -- python train.py"],
    "check": ["check", "check --level full --gpu 0", "check --lenient --report json:report.json"],
    "fix": ["fix", "fix --reset-uvm --dry-run", "fix --heal-on-resume"],
    "pick": ["pick --count 2", "pick --min-free 20G --wait 10m"],
    "run": [
        "run -- python train.py",
        "run --count 2 --wait 10m -- torchrun train.py",
        "run --count 1 --allow-shared --min-free 20G -- python train.py",
    ],
    "explain": ["explain train.log", "explain report.json dmesg.txt"],
    "jobs": ["jobs", "jobs --duration 3m", "jobs --gpu 0 --format json"],
    "watch": ["watch --duration 1m", "watch --trace -- torchrun train.py"],
    "fleet": ["fleet --hosts 'gpu[01-16]'", "fleet --slurm -- --level full", "fleet reports/"],
    "policy": ["policy", "policy --level full > policy.toml"],
    "history": ["history --history gpus.db", "history --clear 3"],
    "hook": ["hook slurm --dry-run", "hook slurm --shared-gpus", "hook kubernetes --taint"],
    "faults": ["faults", "faults ghost-memory", "faults 79"],
}


def epilog(command: str) -> str:
    lines = (f"  gpudoctor {example}" for example in EXAMPLES[command])
    return "\n".join(["\b", "Examples:", *lines])  # click does not rewrap what follows a \b
