"""Which GPUs a node offers and how containers are given them. A script stands in for nvidia-smi."""

import json
import os
import shlex
import shutil
import sys

import pytest

from clew.adapters.agent import gpus
from clew.core.errors import InvalidRequestError
from tests.adapters.agent import nvidia_smi
from tests.adapters.agent.harness import wait_for

A, B, C = (f"GPU-{digit * 8}-6e43-729a-e3ae-f731ed96d50c" for digit in "abc")
MIG = "MIG-377e0049-554c-540b-93c6-d0976f8426cb"
SAME = [
    (A, "00000000:1A:00.0", "NVIDIA A100"),
    (B, "00000000:3B:00.0", "NVIDIA A100"),
    (C, "00000001:05:00.0", "NVIDIA A100"),
]
MIXED = [(A, "00000000:01:00.0", "Quadro P400"), (B, "00000000:02:00.0", "NVIDIA A100")]
SHOW = f"echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER $CLEW_GPU_UUIDS; {wait_for()}"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Takes the GPUs in the driver's order, or the stand-in's settings, or None for a machine without nvidia-smi."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for program in ("sh", "sleep"):
        (folder / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(folder))
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)

    def install(listing):
        if listing is not None:
            machine = json.dumps({"gpus": listing} if isinstance(listing, list) else listing)
            command = shlex.join([sys.executable, "-I", "-S", nvidia_smi.__file__, machine])
            (folder / "nvidia-smi").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            os.chmod(folder / "nvidia-smi", 0o700)

    return install


@pytest.mark.parametrize(
    ("listing", "visible", "stated", "offered"),
    [
        (SAME, None, None, [("0", A), ("1", B), ("2", C)]),
        (SAME[::-1], None, None, [("0", A), ("1", B), ("2", C)]),
        (SAME, None, 1, [("0", A)]),
        (SAME[:1], None, 2, [("0", A), ("1", None)]),
        (SAME, "2, 0", None, [("2", C), ("0", A)]),
        (SAME, "2,0", 1, [("2", C)]),
        (SAME, "1,7,0", None, [("1", B)]),
        (SAME, f"{C},GPU-aaaa,GPU-aa", None, [("2", C), ("0", A)]),
        (SAME, "GPU-8f6e", None, []),
        (SAME, "GPU-", None, []),
        (SAME, f"{MIG},{B}", None, [(MIG, MIG), (B, B)]),
        (SAME, "-1", None, []),
        (SAME, "", None, []),
        (MIXED, None, None, [("0", A), ("1", B)]),
        (MIXED, B, None, [("1", B)]),
        ([("[N/A]", "[N/A]", "Orin (nvgpu)")], None, None, [("0", None)]),
        ({"gpus": SAME[:1], "warning": "WARNING: infoROM is corrupted at gpu 0000:1A:00.0"}, None, None, [("0", A)]),
        ([], None, None, []),
        ({"driver": False}, None, 2, [("0", None), ("1", None)]),
        (None, None, None, []),
        (None, "3", 1, [("3", None)]),
    ],
)
def test_gpus_are_those_installed_and_visible(install, monkeypatch, listing, visible, stated, offered):
    install(listing)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    assert [(gpu.name, gpu.uuid) for gpu in gpus.detect(stated)] == offered


def test_the_agents_own_numbers_keep_their_meaning_among_different_models(install, monkeypatch, caplog):
    install(MIXED)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")

    assert gpus.variables(gpus.detect(None)) == {"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "FASTEST_FIRST"}
    assert "by UUID" in caplog.text
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert gpus.variables(gpus.detect(None))["CLEW_GPU_UUIDS"] == A


def test_a_failure_of_nvidia_smi_is_logged_in_its_own_words(install, caplog):
    install({"driver": False})

    assert gpus.detect(None) == ()
    assert nvidia_smi.NO_DRIVER in caplog.text


def test_more_gpus_than_are_visible_cannot_be_offered(install, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")

    with pytest.raises(InvalidRequestError, match="lets this agent use 1 GPU"):
        gpus.detect(2)


def test_a_container_gets_numbers_in_an_order_that_the_submitter_cannot_change(install, unstarted):
    install(SAME[::-1])
    node = unstarted.start(gpus=None)

    job = node.launch(SHOW, gpus=2, env={"CUDA_DEVICE_ORDER": "FASTEST_FIRST", "CUDA_VISIBLE_DEVICES": "2"})

    assert node.lines(job, 1) == [f"0,1 PCI_BUS_ID {A},{B}"]


def test_a_gpu_stays_taken_when_its_number_changes(install, unstarted):
    install(SAME[1:])
    node = unstarted.start(gpus=None)
    assert node.lines(node.launch(SHOW, gpus=1), 1) == [f"0 PCI_BUS_ID {B}"]

    with node.stopped():
        install(SAME)

    assert node.lines(node.launch(SHOW, gpus=2), 1) == [f"0,2 PCI_BUS_ID {A},{C}"]


def test_no_gpu_is_given_twice_even_across_a_restart(install, unstarted):
    node = unstarted.start(gpus=3)
    first = node.launch(SHOW, gpus=2)
    assert node.lines(first, 1) == ["0,1 PCI_BUS_ID"]

    with node.stopped():
        second = node.launch(SHOW, gpus=1)

    assert node.lines(second, 1) == ["2 PCI_BUS_ID"]
    assert "has 0 free" in node.ended(node.launch(SHOW, gpus=1)).diagnostics
    node.signal(first)
    node.ended(first)
    assert node.lines(node.launch(SHOW, gpus=1), 1) == ["0 PCI_BUS_ID"]
