"""The job that asks a router for its advice."""

from harness_s.events.types import RouteCompleted, RouteRequested
from harness_s.routing.protocol import Query
from harness_s.workers.run_context import Done, RunContext, Work


def route(run: RunContext, job: RouteRequested) -> Work:
    router = run.router
    query = Query(
        instruction=run.tasks[job.task_id].instruction,
        validation={task.id: task.instruction for task in run.splits["validation"]},
        calibration=run.calibration(job.calibration_step),
        candidates=job.candidates,
        neighbours=run.recipe.router.neighbors,
        seed=job.seed,
    )

    async def work() -> Done:
        advice = await router.advise(query)
        if strangers := {each.task_id for each in advice.neighbours} - query.validation.keys():
            raise ValueError(f"the router's neighbours must be validation tasks, unlike '{min(strangers)}'")
        if strangers := set(advice.scores or ()) - set(job.candidates):
            raise ValueError(f"the router scored '{min(strangers)}', which is not a candidate")
        return RouteCompleted(job_id=job.job_id, neighbours=advice.neighbours, scores=advice.scores), []

    return work
