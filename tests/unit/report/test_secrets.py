import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpudoctor
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.fleet.merge import merge
from gpudoctor.model.codec import encode
from gpudoctor.model.fleet import Node
from gpudoctor.model.torch_build import TorchBuild
from gpudoctor.text.secrets import mask_secrets
from tests.support.evidence import healthy

SECRET = "c0rrect9horse4battery"  # no pattern knows its shape
PLACES = [
    "HF_TOKEN={} python train.py",
    "AWS_SECRET_ACCESS_KEY='{}' ./run.sh",
    "OPENAI_KEY={}",
    "DB_PASS={} psql",
    "vllm serve model --api-key {} --port 1",
    "train.py --hub_token={}",
    "Command '['python3', '--hub_token', '{}']' returned",
    "overrides: ['wandb.api_key={}']",
    '{{"password": "{}"}}',
    '{{\\"access_token\\": \\"{}\\"}}',
    "login(token='{}')",
    'api_key = "{}"',
    "password: {}",
    "Authorization: Bearer {}",
    "https://bo:{}@example.com/r.git",
    "redis://:{}@cache:6379",
    "https://example.com/x?X-Amz-Signature={}&y=1",
    "https://example.com/x?sv=1&sig={}",
    "wandb login --relogin {}",
    "docker login -u bo -p {} registry",
    "curl -u bo:{} https://example.com",
    "-----BEGIN OPENSSH PRIVATE KEY----- {}",
]
SHAPES = [
    "hf_" + "aB3" * 11,
    "ghp_" + "aB3" * 12,
    "sk-proj-" + "aB3" * 9,
    "AKIA" + "AB3D" * 4,
    "glpat-" + "aB3x" * 5,
    "eyJhbGciOiJub25lIn0." + "aB3" * 9,
    "aB3D" * 9,
]


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_is_known_by_its_place(place):
    masked = mask_secrets(place.format(SECRET))
    assert "***" in masked and SECRET[4:] not in masked
    assert mask_secrets(masked) == masked


@pytest.mark.parametrize("token", SHAPES)
def test_a_token_is_known_by_its_shape(token):
    assert mask_secrets(f"rejected {token} twice") == "rejected *** twice"


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=4096 eos_token_id=2 --tokenizer gpt2 use_auth_token=True PWD=/data/a1b2c3d4",
        "KeyError: 'model.layers.0.weight'; Missing key(s) in state_dict; key=layer1.weight",
        "SyntaxError: invalid token: expected a name",
        "module verification failed: signature and/or required key missing - tainting kernel",
        "undefined symbol: _ZN3c104cuda29c10CUDACheckImplementationEiPKcS2_ib in hf_hub_download",
        "docker run -u 1000:1000 https://example.com/a@b commit " + "3f" * 20,
        "cudaErrorLaunchIncompatibleTexturing2 on GPU-25ded92a-d4bb-ccb7-2b29-be8d0e3cff88",
    ],
)
def test_what_is_no_secret_stays(text):
    assert mask_secrets(text) == text


@given(st.sampled_from(PLACES), st.integers(0, 400), st.integers(0, 400))
def test_no_cut_of_a_long_line_bares_a_secret(place, before, after):
    line = f"{'x ' * before}{place.format(SECRET)} {'y ' * after}CUDA error: out of memory"
    report = json.dumps(gpudoctor.explain(f"RuntimeError: {line}\n").to_dict())
    assert SECRET[-7:] not in report and SECRET[:7] not in report


def test_every_way_into_a_report_is_masked():
    evidence, said = healthy(), f"ImportError: no access to https://bo:{SECRET}@example.com"
    evidence.request.python = "python"
    evidence.torch = TorchBuild("python", installed=True, error=said)
    saved = {"schema_version": 1, "verdict": "unhealthy", "evidence": encode(evidence)}
    reports = [
        gpudoctor.explain(json.dumps(saved)),
        diagnose(evidence),
        merge([Node("n1", "unknown", reason=said)]),
    ]
    for report in reports:
        assert "bo:***@" in (text := json.dumps(encode(report))) and SECRET not in text
