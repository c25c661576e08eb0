"""Builds the native add-ons of Node.js's suite, as node-gyp would, but with no download."""

import ast
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

ADDON_FOLDERS = ["addons", "node-api"]
USES_LIBUV = re.compile(r"\buv_|napi_queue_async_work|napi_create_threadsafe_function")


def compile_target(folder, target, headers):
    name, sources = target["target_name"], [folder / file for file in target["sources"]]
    compiler = ["c++", "-std=c++20"] if sources[0].suffix == ".cc" else ["cc"]
    defines = [f"-D{define}" for define in (f"NODE_GYP_MODULE_NAME={name}", *target.get("defines", []))]
    output = folder / f"build/Release/{name}.node"
    output.parent.mkdir(parents=True, exist_ok=True)
    command = [*compiler, "-w", "-shared", "-fPIC", f"-I{headers}", *defines, *sources, "-o", output]
    if subprocess.run(command, check=False).returncode != 0:
        print(f"{output} does not compile with this Node.js, so its tests will fail on libuv too")


def build_addons(tests, headers):
    """Removes those that neither call libuv nor run on its threads."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for recipe in [file for name in ADDON_FOLDERS for file in tests.glob(f"{name}/*/binding.gyp")]:
            folder = recipe.parent
            if any(USES_LIBUV.search(file.read_text()) for pattern in ("*.c", "*.cc") for file in folder.glob(pattern)):
                for target in ast.literal_eval(recipe.read_text())["targets"]:
                    pool.submit(compile_target, folder, target, headers)
            else:
                shutil.rmtree(folder)
