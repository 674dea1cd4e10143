"""What to say about a flag that is not supported."""

import difflib
from collections.abc import Collection

from streamlearn.errors import SettingsError

_OTHER_WAYS = {
    "csv csv_separator csv_header": "`streamlearn train` reads CSV and JSON Lines.",
    "span_server total node unique_id": "Train on each part, and use `streamlearn merge`.",
    "ect log_multi recall_tree oaa_subsample": "--oaa chooses among classes.",
    "rank lrqfa lrqdropout new_mf": "--lrq crosses namespaces through factors of low rank.",
    "pistol freegrad": "--coin needs no learning rate either.",
    "conjugate_gradient svrg OjaNewton": "--bfgs goes to the optimum.",
    "bag cover first regcb regcbopt rnd synthcover": "--epsilon, --softmax and --squarecb explore.",
    "cb_force_legacy": "Leave it out: --cb and --cb_explore work as they do in VW 9.",
    "audit_regressor": "--invert_hash lists the weights by name.",
    "driver_output_off log_level": "--quiet prints only warnings and errors.",
    "stage_poly": "-q and --cubic add products of features.",
}


def refusal(spelling: str, known: Collection[str]) -> SettingsError:
    advice = [way for names, way in _OTHER_WAYS.items() if spelling[2:] in names.split()]
    advice += [
        f"Did you mean {near}?" for near in difflib.get_close_matches(spelling, known, 1, 0.8)
    ]
    advice += ["`streamlearn vw --help` lists the flags."]
    return SettingsError(f"{spelling} is not supported\n{advice[0]}")
