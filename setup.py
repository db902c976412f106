"""Package pcr_study from settings.ini, with its study notebooks and data manifests."""

from configparser import ConfigParser

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]
shipped = {"pcr_study.notebooks": "nbs/study", "pcr_study.manifests": "data_manifest"}

setup(
    name=settings["name"],
    version=settings["version"],
    description=settings["description"],
    author=settings["author"],
    license=settings["license"],
    python_requires=settings["python_requires"],
    install_requires=settings["requirements"].split(),
    extras_require={"dev": settings["dev_requirements"].split()},
    entry_points={
        "console_scripts": settings["console_scripts"].split(),
        "pcr_study.methods": settings["methods"].split(),
    },
    packages=[*find_packages(include=["pcr_study*"]), *shipped],
    package_dir={"pcr_study": "pcr_study", **shipped},
    package_data={"": ["*.ipynb", "*.toml", "*.csv", "*.html", "py.typed"]},
)
