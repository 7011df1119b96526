"""Runs what was built for another platform. Usage: run.py windows|aarch64|manylinux

`make test-windows`, `make test-aarch64` and `make wheel` call it.
"""

import filecmp
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx

ROOT = Path(__file__).parents[2]
PLATFORMS = Path(os.environ["NNFERRY_PLATFORMS"])
NATIVE = [ROOT / "build" / "nnferry"]
FINGERPRINTS = runpy.run_path(str(ROOT / "tools" / "fingerprints.py"))
EMULATORS = {"windows": ["wine"], "aarch64": ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]}


def built(platform, name):
    return [*EMULATORS[platform], ROOT / f"build-{platform}" / (name + ".exe" * (platform == "windows"))]


def difference(command, arguments, folder):
    """The files that are not the same as from this machine's build, and the exit status if that is not."""
    results = []
    for program in (NATIVE, command):
        out = Path(tempfile.mkdtemp(dir=folder))
        status = subprocess.run([*program, "convert", *arguments], cwd=out, capture_output=True, check=False).returncode
        results.append((out, status, {path.relative_to(out) for path in out.rglob("*") if path.is_file()}))
    (ours, status, files), (theirs, their_status, their_files) = results
    found = [f"status {their_status}"] * (status != their_status) + sorted(map(str, files ^ their_files))
    found += [str(name) for name in files & their_files if not filecmp.cmp(ours / name, theirs / name, shallow=False)]
    for out in (ours, theirs):
        shutil.rmtree(out)
    return status, found


def check_models(command, folder):
    models = Path(os.environ["NNFERRY_TEST_MODELS"])
    paths = [path for each in (models, models.parent / "zoo" / "tflite") for path in FINGERPRINTS["models_in"](each)]
    jobs = [[path, *options] for path in paths for options in FINGERPRINTS["ROUTES"].values()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda job: difference(command, job, folder), jobs))
    wrong = [f"{' '.join(map(str, job))}: {found}" for job, (_, found) in zip(jobs, results, strict=True) if found]
    refused = sum(status != 0 for status, _ in results)
    print(*wrong, f"{len(paths)} models, {len(jobs)} conversions, {refused} refused, {len(wrong)} differ", sep="\n")
    assert paths and not wrong


def check_large_file(command, folder):
    """Its last weight lies beyond 4 GB, in a folder with a space and Chinese letters in its name."""
    (home := folder / "大 模型").mkdir()
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> g (float[1, 32768] x) => (float[1, 32768] y) '
        "{ p = Gemm <transB = 1> (x, first) y = Add (p, last) }"
    )
    for name, dims, offset in (("first", [32768, 32768], 0), ("last", [32768], 1 << 32)):
        tensor = model.graph.initializer.add(name=name, dims=dims, data_type=1, data_location=onnx.TensorProto.EXTERNAL)
        for key, value in {"location": "权重.data", "offset": str(offset)}.items():
            tensor.external_data.add(key=key, value=value)
        tensor.external_data.add(key="length", value=str(4 << 30 if name == "first" else 4 << 15))
    (home / "模型.onnx").write_bytes(model.SerializeToString())
    with (home / "权重.data").open("wb") as data:
        data.seek(1 << 32)
        data.write(bytes(range(64)) * 2048)
    assert difference(command, [home / "模型.onnx", "-o", "结果 folder/package"], folder) == (0, [])
    print("a file of 4.3 GB, and a path with a space and Chinese letters: the same")


def check_wheels(platform, folder):
    for version, tag in (("3.11", "cp311-cp311"), ("3.12", "cp312-abi3")):
        (wheel,) = (ROOT / "dist").glob(f"*-{tag}-{'win' if platform == 'windows' else 'manylinux_2_28'}*.whl")
        home, environment, loader = PLATFORMS / platform / f"python{version}", folder / version, []
        if platform == "windows":
            python, inner = ["wine", home / "python.exe"], ["wine", environment / "Scripts" / "python.exe"]
        else:
            # The loader and the C library of glibc 2.28 itself.
            old = PLATFORMS / platform / "compiler" / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
            loader = [old / "ld-linux-x86-64.so.2", "--library-path", old]
            python, inner = [home / "bin" / "python"], [environment / "bin" / "python"]
        for command in (
            [*python, "-m", "venv", environment],
            [*inner, "-m", "pip", "install", "-q", "--no-index", "--disable-pip-version-check", wheel],
            [*loader, *inner, Path(__file__).with_name("installed.py"), *loader],
        ):
            # Under Wine, Python needs pipes for its standard streams.
            done = subprocess.run(command, input=b"", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
            print(done.stdout.decode(errors="replace"), end="", flush=True)
            done.check_returncode()


def main(platform):
    os.environ.pop("PYTHONPATH", None)
    os.environ.update(WINEDEBUG="-all", WINEPREFIX=str(PLATFORMS / "windows" / "wine"), LC_ALL="C.UTF-8")
    os.environ["WINEDLLOVERRIDES"] = "wbemprox="  # Wine 8 aborts when Python 3.12 asks it for the system's version.
    with tempfile.TemporaryDirectory() as scratch:
        if platform in EMULATORS:
            # What the tests of the routes would convert is compared in full below.
            subprocess.run(
                [*built(platform, "nnferry_tests"), "--gtest_brief=1", "--gtest_filter=-Routes/*"], check=True
            )
            check_large_file(built(platform, "nnferry"), Path(scratch))
            check_models(built(platform, "nnferry"), Path(scratch))
        if platform != "aarch64":
            check_wheels(platform, Path(scratch))


if __name__ == "__main__":
    main(sys.argv[1])
