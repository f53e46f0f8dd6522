"""What the images and Compose files must hold for a GPU. `docker/check-image.sh` builds and runs an image."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rig.programs import find_program

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()


def get_build_stage(name):
    return re.search(rf"^FROM \S+ AS {name}\n(.*?)(?=^FROM|\Z)", DOCKERFILE, re.M | re.S)[1]


def read_pins(file, **environment):
    lines = [line for line in (ROOT / file).read_text().splitlines() if line[0] not in "#-"]
    requirements = [
        requirement
        for requirement in map(Requirement, lines)
        if not requirement.marker or requirement.marker.evaluate(environment)
    ]
    return {
        canonicalize_name(requirement.name): next(iter(requirement.specifier)).version for requirement in requirements
    }


@pytest.mark.parametrize("platform", ["intel", "jetson"])
def test_the_container_gets_the_gpu_and_its_group(platform):
    command = [
        find_program("docker-compose"),
        "-f",
        ROOT / f"docker/compose.{platform}.yaml",
        "config",
        "--format",
        "json",
    ]
    config = json.loads(
        subprocess.check_output(command, env=os.environ | {"RENDER_GROUP": "993", "JETSON_BASE": "base"})
    )
    undome = config["services"]["undome"]
    assert undome["group_add"] == ["993"]
    assert undome["cap_drop"] == ["ALL"]
    assert undome["devices"][0]["target"] == "/dev/dri" if platform == "intel" else undome["runtime"] == "nvidia"
    assert all(f"ARG {name}=" in DOCKERFILE for name in undome["build"]["args"])


def test_the_images_user_keeps_the_video_group():
    assert "--groups video" in get_build_stage("base")
    for name in ("serve", "train"):
        assert re.findall("^USER (.*)", get_build_stage(name), re.M) == [
            "10001"
        ]  # naming a group would drop the others


def test_only_the_training_image_has_a_compiler():
    assert "g++" in get_build_stage("train")
    assert DOCKERFILE.count("g++") == 1


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_every_package_of_the_gpu_extras_is_pinned(machine):
    environment = {"platform_machine": machine, "sys_platform": "linux"}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pinned = read_pins("constraints.txt", **environment) | read_pins("constraints-gpu.txt", **environment)
    extras = [line for extra in ("gpu", "nvidia", "jetson") for line in project["optional-dependencies"][extra]]
    for requirement in map(Requirement, project["dependencies"] + extras):
        if requirement.name != "undome" and (not requirement.marker or requirement.marker.evaluate(environment)):
            assert pinned[canonicalize_name(requirement.name)] in requirement.specifier
    assert set(re.findall(r"-c /source/(\S+)", DOCKERFILE)) == {"constraints-gpu.txt"}
    assert "!constraints-gpu.txt" in (ROOT / ".dockerignore").read_text()
