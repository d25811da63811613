"""Run a command in a Debian virtual machine under systemd: `python -m tools.guest COMMAND...`.

The guest is for what a development machine cannot offer, such as the other version of cgroups and a real service
manager. It has no network. Its disk is built once with debootstrap, which needs root, and is kept in `.cache/guest`.
Each boot starts from that disk, unpacks this working tree in /source, runs the command there as root, and powers off.
"""

import argparse
import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from importlib.util import cache_from_source
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
CACHE = ROOT / ".cache/guest"
PROGRAMS = {"qemu-system-x86_64": "qemu-system-x86", "debootstrap": "debootstrap", "mke2fs": "e2fsprogs"}
"""The programs that are needed, each with its Debian package."""

_PACKAGES = "systemd,systemd-sysv,dbus,udev,procps,python3,python3-venv,linux-image-cloud-amd64"
_TEST_LIBRARIES = ("pytest", "pytest-timeout", "hypothesis")
_FILES = {
    "opt/clew/bin/clew": "#!/opt/clew/bin/python\nfrom clew.adapters.cli.main import main\nmain()\n",
    "etc/hostname": "guest\n",
    "etc/hosts": "127.0.0.1 localhost guest\n",
    "etc/systemd/system/default.target": "[Unit]\nRequires=multi-user.target command.service\n",
    "etc/systemd/system/command.service": """\
[Unit]
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
Type=oneshot
User=root
Delegate=yes
Environment=LANG=C.UTF-8 PATH=/opt/clew/bin:/usr/sbin:/usr/bin
ExecStartPre=/bin/tar -x -f /dev/vdb -C /source
ExecStart=/bin/sh /source/command
ExecStopPost=/bin/sh -c 'echo $$EXIT_STATUS > /dev/ttyS2'
StandardOutput=file:/dev/ttyS1
""",
}


class GuestRun(NamedTuple):
    status: str
    """The command's exit code or signal. Empty if it never ended."""
    output: str
    console: str


def why_unavailable() -> str | None:
    """Why no guest can run on this machine, or None if one can."""
    if sys.platform != "linux" or platform.machine() != "x86_64" or os.geteuid() != 0:
        return "The guest machine needs root on x86-64 Linux."
    if missing := [package for program, package in PROGRAMS.items() if not shutil.which(program)]:
        return f"The guest machine needs these packages: {' '.join(missing)}."
    return None


def run(command: list[str], release: str = "bookworm", cgroups: int = 2, timeout: float = 3600) -> GuestRun:
    image = _image(release)
    kernel_options = "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off"
    # An emulated guest on a busy host is too slow for the usual timeouts.
    kernel_options += " no_timer_check systemd.default_timeout_start_sec=900"
    with tempfile.TemporaryDirectory(prefix="clew-guest-") as name:
        folder = Path(name)
        _pack(folder, command)
        qemu = ["qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-m", "3G", "-smp", "2"]
        qemu += ["-accel", "kvm", "-cpu", "host"] if _has_kvm() else ["-accel", "tcg", "-cpu", "Nehalem"]
        qemu += ["-kernel", f"{image}/kernel", "-initrd", f"{image}/initrd"]
        qemu += ["-append", f"{kernel_options} systemd.unified_cgroup_hierarchy={int(cgroups == 2)}"]
        for disk in (image / "disk", folder / "source.tar"):
            qemu += ["-drive", f"file={disk},format=raw,if=virtio,snapshot=on"]
        for port in ("console", "output", "status"):
            (folder / port).touch()
            qemu += ["-serial", f"file:{folder / port}"]
        try:
            subprocess.run(qemu, stdin=subprocess.DEVNULL, check=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            print(f"The guest was stopped after {timeout:g} seconds.", file=sys.stderr)
        return GuestRun(*((folder / port).read_text(errors="replace").strip() for port in GuestRun._fields))


def _has_kvm() -> bool:
    """Inside some virtual machines /dev/kvm exists without the processor's support, and a guest then hangs."""
    return os.access("/dev/kvm", os.W_OK) and not {"vmx", "svm"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())


def _pack(folder: Path, command: list[str]) -> None:
    listing = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    (folder / "command").write_text(f"cd /source && exec {shlex.join(command)}\n")
    with tarfile.open(folder / "source.tar", "w") as archive:
        archive.add(folder / "command", "command")
        for path in listing.split("\0"):
            if path and os.path.lexists(ROOT / path):
                archive.add(ROOT / path, path, recursive=False)
            # Compiling is slow under emulation.
            if path.endswith(".py") and (ROOT / (compiled := cache_from_source(path))).exists():
                archive.add(ROOT / compiled, compiled)


def _image(release: str) -> Path:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    libraries = [*project["dependencies"], *_TEST_LIBRARIES]
    recipe = repr((_PACKAGES, _FILES, libraries, (ROOT / "constraints.txt").read_text()))
    image = CACHE / f"{release}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{release}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists():
            for outdated in CACHE.glob(f"{release}-*"):
                shutil.rmtree(outdated)
            with tempfile.TemporaryDirectory(dir=CACHE) as name:
                _build(release, libraries, Path(name)).rename(image)
    return image


def _build(release: str, libraries: list[str], folder: Path) -> Path:
    root, image = folder / "root", folder / "image"
    # In a mount namespace of its own, an interrupted debootstrap leaves nothing mounted.
    bootstrap = ["unshare", "--mount", "debootstrap", "--variant=minbase", f"--include={_PACKAGES}"]
    _call(*bootstrap, release, root, _mirror())
    _call("chroot", root, "/usr/bin/python3", "-m", "venv", "--without-pip", "/opt/clew")
    (packages,) = root.glob("opt/clew/lib/python3.*/site-packages")
    _call(
        *(sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:", "--target", packages),
        *("--python-version", packages.parent.name.removeprefix("python"), "--constraint", ROOT / "constraints.txt"),
        *libraries,
    )
    _call("chroot", root, "/usr/bin/python3", "-m", "compileall", "-qq", "/opt/clew/lib")
    (packages / "clew.pth").write_text("/source\n")
    (root / "source").mkdir()
    for name, text in _FILES.items():
        (root / name).write_text(text)
    (root / "opt/clew/bin/clew").chmod(0o755)
    image.mkdir()
    shutil.copy(next(root.glob("boot/vmlinuz-*")), image / "kernel")
    shutil.copy(next(root.glob("boot/initrd.img-*")), image / "initrd")
    _call("mke2fs", "-t", "ext4", "-d", root, image / "disk", "8G")
    return image


def _mirror() -> str:
    if mirror := os.environ.get("DEBIAN_MIRROR"):
        return mirror
    sources = subprocess.check_output(
        ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"], text=True
    )
    if not sources:
        raise RuntimeError("This machine's apt knows no Debian mirror. Run `apt-get update`, or set DEBIAN_MIRROR.")
    return sources.split()[0]


def _call(*command: str | Path) -> None:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{shlex.join(map(str, command))} failed:\n{done.stdout[-4000:]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--release", default="bookworm", help="the Debian release: bookworm has systemd 252, and trixie 257"
    )
    parser.add_argument("--cgroups", type=int, choices=[1, 2], default=2)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(reason)
    outcome = run(options.command, options.release, options.cgroups)
    print(outcome.output if outcome.status else outcome.console)
    sys.exit(outcome.status != "0")


if __name__ == "__main__":
    main()
