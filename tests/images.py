"""Tiny container images, made from the machine's static busybox."""

import hashlib
import io
import json
import platform
import shutil
import subprocess
import tarfile

from tests.shared_data import unavailable

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
OCI = "application/vnd.oci.image"


def require_tools():
    for program, source in (("apptainer", "conda-forge's apptainer"), ("busybox", "Debian's busybox-static")):
        if not shutil.which(program):
            unavailable(f"`{program}` is not on PATH. Install {source}.")


def root_folder(folder, greeting):
    """The files of an image, in which /greeting holds the greeting."""
    (folder / "bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), folder / "bin")
    for name in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
        (folder / "bin" / name).symlink_to("busybox")
    (folder / "greeting").write_text(f"{greeting}\n")
    return folder


def oci_archive(path, greeting):
    """An archive as `podman save --format oci-archive` writes. The image sets FLAVOUR, and has an entry point."""
    layout = path.with_suffix(".layout")
    (layout / "blobs" / "sha256").mkdir(parents=True)
    (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def blob(kind, data):
        digest = hashlib.sha256(data).hexdigest()
        (layout / "blobs" / "sha256" / digest).write_bytes(data)
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        tar.add(root_folder(path.with_suffix(".root"), greeting), ".")
    layer = blob("layer.v1.tar", packed.getvalue())
    settings = {"Env": ["PATH=/bin", "FLAVOUR=plain"], "Entrypoint": ["false"], "WorkingDir": "/bin"}
    layers = {"type": "layers", "diff_ids": [layer["digest"]]}
    config = {"architecture": ARCHITECTURE, "os": "linux", "config": settings, "rootfs": layers}
    manifest = {"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json", "layers": [layer]}
    manifest["config"] = blob("config.v1+json", json.dumps(config).encode())
    index = {"schemaVersion": 2, "manifests": [blob("manifest.v1+json", json.dumps(manifest).encode())]}
    (layout / "index.json").write_text(json.dumps(index))
    with tarfile.open(path, "w") as tar:
        for each in layout.iterdir():
            tar.add(each, each.name)
    return path


def sif_file(path, greeting):
    folder = root_folder(path.with_suffix(".root"), greeting)
    subprocess.run(["apptainer", "--silent", "build", "--force", path, folder], check=True, capture_output=True)
    shutil.rmtree(folder)
    return path
