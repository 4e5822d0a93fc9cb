"""The worlds that an agent acts in. The names in `__all__` are what an environment of your own needs."""

from reactune.config.schema import EnvSettings
from reactune.core.records import Example, Step, Task
from reactune.core.tasks import Tasks
from reactune.envs.base import Env, Session
from reactune.scoring.score import Score
from reactune.tools.functions import function_tool

__all__ = ["Env", "EnvSettings", "Example", "Score", "Session", "Step", "Task", "Tasks", "function_tool"]
