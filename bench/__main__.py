"""Measures cronward beside the other schedulers, and its own features. Prints Markdown tables."""

import argparse

from . import features, fleet, race, soak, web
from .contenders import CONTENDERS, entered

RACES = {"single": race.single, "burst": race.burst, "idle": race.idle}
ALONE = {**features.PARTS, "web": web.web, "fleet": fleet.fleet, "soak": soak.soak}
PARTS = [*RACES, *ALONE]
USUAL = [part for part in PARTS if part != "soak"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default all but soak"
    )
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--minutes", type=int, default=5, help="how long single and idle watch")
    options = parser.parse_args()
    for part in set(options.parts) - set(PARTS):
        parser.error(f"there is no part `{part}`")

    for part in options.parts or USUAL:
        if part in RACES:
            with entered(options.only) as contenders:
                RACES[part](contenders, options.minutes)
        else:
            ALONE[part]()


main()
