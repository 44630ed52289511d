"""`denox train` and `denox predict`."""

from argparse import Namespace
from pathlib import Path

from denox.commands import Commands, Result, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "train", train, "history", "site")
    parser.add_argument("--out", required=True, type=Path, help="the model file; the report goes beside it")
    parser = add_command(commands, "predict", predict, "history", "site", "model")
    parser.add_argument("--horizon", default="5min", help="how far ahead (5min)")
    parser.add_argument("--out", required=True, type=Path, help="the CSV file to write")


def train(arguments: Namespace) -> Result:
    """Learn a model from history, and write it with a report."""
    from denox_cloud.learning import train as learning
    from denox_cloud.reports import training as report
    from denox_shared.files import output_path
    from denox_shared.history import read_history
    from denox_shared.model import save_model
    from denox_shared.site import load_site

    site = load_site(arguments.site)
    path = output_path(arguments.out, "model.denox", arguments.site, *arguments.history)
    report_path = output_path(path.with_name(f"{path.stem}-report.html"), "report.html")
    training = learning.train(site, read_history(arguments.history, site), progress=True)
    model = training.model
    report.training_report(site, training).write(report_path)
    save_model(model, path)
    lines = [
        *(report.describe_response(site, response) for response in model.responses),
        *(report.describe_forecaster(site, tag, trial) for tag, trial in training.trials.items()),
        f"Wrote {path} and {report_path}.",
        *report.next_steps(site, model),
    ]
    responses = [
        {"setpoint": each.setpoint, "tag": each.tag, "identified": each.identified, "gain": each.gain}
        | {key: getattr(each, key) if each.identified else None for key in ("dead_time_s", "lag_s")}
        | {"evidence": each.evidence}
        for each in model.responses
    ]
    data = {
        "responses": responses,
        "forecasters": {tag: target.reading.predictor for tag, target in model.targets.items()},
        "controls": model.why_it_cannot_control(site) is None,
        "model": str(path),
        "report": str(report_path),
    }
    return Result("\n".join(lines), data)


def predict(arguments: Namespace) -> Result:
    """Forecast each emission along a history, from the past alone, with a band."""
    import numpy as np
    import pandas as pd

    from denox_cloud.learning.predict import forecast_along
    from denox_shared.durations import parse_duration
    from denox_shared.files import output_path, replacing
    from denox_shared.history import read_history
    from denox_shared.model import load_model
    from denox_shared.readings import Quality, check_history
    from denox_shared.site import load_site

    site, horizon = load_site(arguments.site), parse_duration(arguments.horizon)
    model = load_model(arguments.model, site)
    path = output_path(arguments.out, "forecast.csv", arguments.site, arguments.model, *arguments.history)
    good = check_history(site, read_history(arguments.history, site), model.habits).keeping(Quality.GOOD)
    tables = []
    for tag, target in model.targets.items():
        found = forecast_along(site, good, tag, target.reading, horizon)
        times = np.datetime_as_string(good.times[found.rows].astype("datetime64[s]"), timezone="UTC")
        tables.append(
            pd.DataFrame(
                {"time": times, "tag": tag, "forecast": found.value, "low": found.low, "high": found.high}
            )
        )
    table = pd.concat(tables).sort_values("time", kind="stable")
    with replacing(path) as scratch:
        table.to_csv(scratch, index=False, float_format="%.6g")
    return Result(f"Wrote {len(table)} forecasts to {path}.", {"rows": len(table), "out": str(path)})
