"""The command line: it reads arguments, calls the function of the same name, and reports a failure."""

import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import reactune
from reactune.core.errors import ReactuneError

app = typer.Typer(
    help="Teach a small open model to do the job of a large ReAct agent. Start with: reactune run quickstart",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_INTERRUPTED = 130  # what typer makes of Ctrl-C
_BASE_URL = "REACTUNE_BASE_URL"
_CONFIG_HELP = "A YAML file, or a preset: quickstart, desk, hotpotqa-cpu."

Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the prompt and an estimate of the cost. Send nothing.")]
ShardOption = Annotated[
    str | None, Option("--shard", metavar="I/N", help="Run this share of the tasks. A Slurm job array sets it.")
]
Host = Annotated[
    str, Option(metavar="H", envvar="REACTUNE_LISTEN_HOST", help="Any but loopback needs a key in REACTUNE_API_KEY.")
]
# Kubernetes sets REACTUNE_PORT itself, for a service of that name.
Port = Annotated[int, Option(metavar="P", envvar="REACTUNE_LISTEN_PORT", help="0 takes a free one.")]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a setting. Repeatable.")]


def _settings(pairs: list[str] | None, flags: dict[str, Any] | None = None) -> dict[str, Any]:
    from reactune.config.loading import parse_settings

    return {key: value for key, value in (flags or {}).items() if value is not None} | parse_settings(pairs or [])


def _shard(given: str | None) -> str | None:
    from reactune.store.shard import Shard, slurm_shard

    shard = Shard.parse(slurm_shard() if given is None else given)
    return str(shard) if shard.count > 1 else None


def _print_dry_run(config: str | None, *, out: Path | None, settings: dict[str, Any]) -> None:
    from reactune.terminal.observer import Terminal

    Terminal().note(reactune.dry_run(config, out=out, settings=settings))


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(version("reactune"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def run(
    config: Annotated[str, Argument(metavar="PRESET|CONFIG.yaml", help=_CONFIG_HELP)],
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder. By default, runs/NAME.")] = None,
    dry_run: DryRun = False,
    sets: Sets = None,
) -> None:
    """Run every stage. Run it again to resume."""
    (_print_dry_run if dry_run else reactune.run)(config, out=out, settings=_settings(sets))


@app.command()
def collect(
    out: Annotated[Path, Option(metavar="DIR", help="The run folder.")],
    config: Annotated[str | None, Argument(metavar="[PRESET|CONFIG.yaml]", help=_CONFIG_HELP)] = None,
    tasks: Annotated[
        Path | None, Option(metavar="FILE", help="A spreadsheet, JSON or Parquet: question, and perhaps answer.")
    ] = None,
    tools: Annotated[Path | None, Option(metavar="FILE.py", help="Each public function is a tool.")] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="The teacher. Where no URL is set, a hub name or a folder to run here.")
    ] = None,
    base_url: Annotated[str | None, Option(metavar="URL", help="The OpenAI-compatible server of --model.")] = None,
    instructions: Annotated[Path | None, Option(metavar="FILE", help="Your system prompt.")] = None,
    strategy: Annotated[str | None, Option(metavar="NAME", help="Such as react, act, cot or cot-sc.")] = None,
    format: Annotated[
        str | None, Option(metavar="NAME", help="react, compact, parallel, json, pause or native.")
    ] = None,
    samples: Annotated[int | None, Option(metavar="K", help="Episodes per task. The first is greedy.")] = None,
    max_steps: Annotated[int | None, Option(metavar="N", help="Steps per episode.")] = None,
    concurrency: Annotated[int | None, Option(metavar="N", help="Episodes at once.")] = None,
    replace: Annotated[bool, Option("--replace", help="Move aside episodes from other settings.")] = False,
    shard: ShardOption = None,
    dry_run: DryRun = False,
    sets: Sets = None,
) -> None:
    """Record the teacher's episodes. Run it again to resume."""
    flags = {
        "env.tasks": tasks,
        "env.tools": tools,
        "env.instructions": instructions,
        "teacher.model": model,
        "teacher.base_url": base_url,
        "agent.strategy": strategy,
        "agent.format": format,
        "agent.max_steps": max_steps,
        "collect.samples": samples,
        "collect.concurrency": concurrency,
    }
    if dry_run:
        _print_dry_run(config, out=out, settings=_settings(sets, flags))
    else:
        reactune.collect(config, out=out, settings=_settings(sets, flags), replace=replace, shard=_shard(shard))


@app.command("import")
def import_log(
    file: Annotated[
        Path, Argument(metavar="FILE|FOLDER", help="Chats, requests, traces or ReAct text; may be gzipped.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The run folder.")],
    config: Annotated[str | None, Option(metavar="PRESET|CONFIG.yaml", help="Its tools, tasks and scorer.")] = None,
    sets: Sets = None,
) -> None:
    """Add conversations that you already have."""
    reactune.import_log(file, out=out, config=config, settings=_settings(sets), return_episodes=False)


@app.command()
def record(
    base_url: Annotated[str, Option(metavar="URL", envvar=_BASE_URL, help="The provider that your app calls now.")],
    out: Annotated[Path, Option(metavar="DIR", help="The run folder.")],
    config: Annotated[str | None, Option(metavar="CONFIG.yaml", help="Its redaction, tools and scorer.")] = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    sets: Sets = None,
) -> None:
    """Pass your app's requests on to its provider, and keep the conversations."""
    reactune.record(base_url, out=out, config=config, host=host, port=port, settings=_settings(sets))


@app.command()
def assess(
    source: Annotated[Path, Argument(metavar="LOGS|DIR", help="A log, a folder of logs, a config or a run folder.")],
    sets: Sets = None,
) -> None:
    """Say what a cascade could save, before any training."""
    reactune.assess(source, settings=_settings(sets))


@app.command()
def filter(
    folder: Folder,
    keep: Annotated[list[str] | None, Option(metavar="ID", help="Keep this task's episodes, or ID:SAMPLE.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="ID", help="Drop them.")] = None,
    reset: Annotated[list[str] | None, Option(metavar="ID", help="Leave them to the filters again.")] = None,
    sets: Sets = None,
) -> None:
    """Choose the episodes to train on, and print the funnel."""
    reactune.filter(folder, keep=keep or (), drop=drop or (), reset=reset or (), settings=_settings(sets))


@app.command()
def train(
    folder: Folder,
    model: Annotated[str | None, Option(metavar="NAME", help="The student: a hub name or a folder.")] = None,
    name: Annotated[str | None, Option(metavar="VARIANT", help="Save it beside the main student.")] = None,
    sets: Sets = None,
) -> None:
    """Fine-tune the student on the kept episodes, then let it practise if practice.methods is set."""
    reactune.train(folder, model=model, name=name, settings=_settings(sets))


@app.command()
def compare(
    folder: Folder,
    arms: Annotated[str, Option(metavar="A,B", help="The arms to run now. By default, all.")] = "",
    shard: ShardOption = None,
    sets: Sets = None,
) -> None:
    """Run each arm on the held-out tasks, and write the report."""
    names = arms.replace(",", " ").split()
    if share := _shard(shard):
        reactune.compare_shard(folder, share, arms=names, settings=_settings(sets))
    else:
        reactune.compare(folder, arms=names, settings=_settings(sets))


@app.command()
def show(
    folder: Folder,
    task_id: Annotated[str | None, Argument(metavar="[TASK_ID]", help="Print this task's episodes whole.")] = None,
    tokens: Annotated[
        bool, Option("--tokens", help="Print its training rows, with the trained tokens marked.")
    ] = False,
    sets: Sets = None,
) -> None:
    """List a run's episodes, or read those of one task."""
    reactune.show(folder, task_id, tokens=tokens, settings=_settings(sets))


@app.command()
def ask(
    folder: Annotated[str, Argument(metavar="DIR|CONFIG.yaml", help="A run folder, or a config with no student yet.")],
    question: Annotated[str | None, Argument(metavar="[QUESTION]", help="In quotes. Without one, a chat.")] = None,
    arm: Annotated[str | None, Option(metavar="NAME", help="Who answers. By default, the tuned student.")] = None,
    manual: Annotated[bool, Option("--manual", help="Run no tool: type each result yourself.")] = False,
    sets: Sets = None,
) -> None:
    """Put a question to the tuned student, or chat with it."""
    if question is None:
        reactune.chat(folder, arm=arm, manual=manual, settings=_settings(sets))
        return
    episode = reactune.ask(folder, question, arm=arm, manual=manual, settings=_settings(sets))
    if episode.stop_reason != "finished":
        raise ReactuneError(f"There is no answer: {episode.error or episode.stop_reason}")


@app.command()
def serve(
    folder: Folder,
    mode: Annotated[
        str,
        Option(
            "--mode",
            metavar="MODE",
            envvar="REACTUNE_MODE",
            help="alone; shadow, where the teacher answers; or cascade, where both do.",
        ),
    ] = "alone",
    base_url: Annotated[
        str | None,
        Option(metavar="URL", envvar=_BASE_URL, help="Your app's provider. By default, the one that was recorded."),
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    allow: Annotated[
        list[str] | None, Option(metavar="TOOL", help="Let this tool have its effects. Repeatable.")
    ] = None,
    sets: Sets = None,
) -> None:
    """Serve the tuned agent behind OpenAI's chat API, with a web page."""
    allowed = [name for given in allow or () for name in given.replace(",", " ").split()]
    settings = _settings(sets, {"serve.allow": allowed or None})
    reactune.serve(folder, mode=mode, base_url=base_url, host=host, port=port, settings=settings)


@app.command()
def update(
    folder: Folder,
    agent: Annotated[
        str | None, Option(metavar="NAME", help="Only this agent of the traffic, which gets a student of its own.")
    ] = None,
    sets: Sets = None,
) -> None:
    """Import what is new and, if that is enough, train, validate and promote a student. Run it from cron."""
    reactune.update(folder, agent=agent, settings=_settings(sets))


@app.command()
def rollback(
    folder: Folder,
    to: Annotated[int | None, Option(metavar="VERSION", help="By default, the one before the latest.")] = None,
    sets: Sets = None,
) -> None:
    """Go back to an earlier student, with its gates. Running servers follow."""
    reactune.rollback(folder, to=to, settings=_settings(sets))


@app.command()
def forget(
    folder: Folder,
    user: Annotated[list[str] | None, Option(metavar="ID", help="As the requests name their user. Repeatable.")] = None,
    conversation: Annotated[
        list[str] | None, Option(metavar="ID", help="Its own id, or that of a response in it. Repeatable.")
    ] = None,
    before: Annotated[str | None, Option(metavar="DATE", help="Those that ended before, such as 2026-03-31.")] = None,
    sets: Sets = None,
) -> None:
    """Delete conversations from everything in a run, and name the students that learnt from them."""
    reactune.forget(folder, user=user or (), conversation=conversation or (), before=before, settings=_settings(sets))


@app.command()
def export(
    folder: Folder,
    to: Annotated[str, Option(metavar="KIND", help="merged, gguf, ollama or messages.")],
    quantize: Annotated[str | None, Option(metavar="TYPE", help="For gguf and ollama: q8_0 or q4_0.")] = None,
    name: Annotated[str | None, Option(metavar="VARIANT", help="Another student than the main one.")] = None,
    out: Annotated[Path | None, Option(metavar="FOLDER", help="By default, DIR/export/KIND.")] = None,
    sets: Sets = None,
) -> None:
    """Write the student, or its training data, for other programs."""
    typer.echo(reactune.export(folder, to, out=out, quantize=quantize, name=name, settings=_settings(sets)))


@app.command()
def check(folder: Folder, sets: Sets = None) -> None:
    """Test that the server at student_server.base_url runs the tuned student."""
    reactune.check(folder, settings=_settings(sets))


@app.command()
def fetch(config: Annotated[str, Argument(metavar="PRESET|CONFIG.yaml", help=_CONFIG_HELP)], sets: Sets = None) -> None:
    """Download a config's data and local models, to run offline later."""
    reactune.fetch(config, settings=_settings(sets))


@app.command()
def init(folder: Annotated[Path, Argument(help="Where to write it.")], sets: Sets = None) -> None:
    """Write a small agent to edit into your own."""
    from reactune.config.loading import load_config
    from reactune.student.proposal import propose_student

    config = reactune.init(folder, settings=_settings(sets))
    typer.echo(f"Wrote {config} and the files that it names. Edit them, then: reactune run {config}")
    if proposal := propose_student(load_config(config, {}).student):
        typer.echo(proposal.in_words)


def main() -> None:
    try:
        app(prog_name="reactune")
    except SystemExit as leaving:
        if leaving.code != _INTERRUPTED:
            raise
        typer.echo("Interrupted. Run the same command to go on.", err=True)
        sys.exit(1)
    except ReactuneError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(error.exit_status)
    except ModuleNotFoundError as error:  # as on a host that was set up only to record
        typer.echo(f"error: This needs the package {error.name}. Install reactune with all its dependencies.", err=True)
        sys.exit(1)
    except OSError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(1)
