-- Views over two tables that the audit session fills: `events` and `documents` (blobs that hold JSON).
-- `run_id` is always the training run; `stream_id` tells its evaluations apart.

CREATE VIEW tasks AS
SELECT run_id, task.id AS task_id, task.split, task.instruction
FROM (
    SELECT run_id, unnest(from_json(documents.data, '[{"id": "TEXT", "split": "TEXT", "instruction": "TEXT"}]')) AS task
    FROM events JOIN documents ON digest = (events.data ->> 'tasks_blob')
    WHERE type = 'run.created'
);

-- One row for each rollout with an outcome. An infrastructure failure has an `error` and no reward.
CREATE VIEW rollouts AS
SELECT
    request.run_id,
    request.job_id AS rollout_id,
    (request.data ->> 'step')::INTEGER AS step,
    request.data ->> 'task_id' AS task_id,
    request.data ->> 'harness_id' AS harness_id,
    request.data ->> 'purpose' AS purpose,
    coalesce(outcome.data ->> 'policy_version', request.data ->> 'policy_version')::INTEGER AS policy_version,
    (outcome.data ->> 'reward')::DOUBLE AS reward,
    (outcome.data ->> 'success')::BOOLEAN AS success,
    outcome.data ->> 'stop_reason' AS stop_reason,
    (outcome.data ->> 'model_calls')::INTEGER AS model_calls,
    (outcome.data ->> 'policy_tokens')::INTEGER AS policy_tokens,
    (outcome.data ->> 'total_tokens')::INTEGER AS total_tokens,
    outcome.data ->> 'weights_digest' AS weights_digest,
    outcome.data ->> 'error' AS error,
    outcome.data ->> 'transcript_blob' AS transcript_blob,
    request.stream_id,
    outcome.seq
FROM events AS request JOIN events AS outcome USING (stream_id, job_id)
WHERE request.type = 'rollout.requested' AND outcome.type IN ('rollout.completed', 'job.failed');

-- One row for each harness chosen. With `h0_rescue` no router is asked, so there is no calibration or score.
CREATE VIEW rescues AS
SELECT
    run_id,
    (data ->> 'step')::INTEGER AS step,
    data ->> 'task_id' AS task_id,
    (data ->> '$.routing.calibration_step')::INTEGER AS calibration_step,
    rank::INTEGER AS rank,
    chosen[rank] AS harness_id,
    (data ->> '$.routing.ranking[*].score')[rank]::DOUBLE AS score
FROM (
    SELECT run_id, data, data ->> '$.chosen[*]' AS chosen, generate_subscripts(chosen, 1) AS rank
    FROM events
    WHERE type = 'rescue.decided'
);

-- One row for each finished step. A skipped step had nothing to learn, and keeps the weights before it.
CREATE VIEW updates AS
SELECT
    run_id,
    (data ->> 'step')::INTEGER AS step,
    data ->> 'weights_digest' AS weights_digest,
    (data ->> 'skipped')::BOOLEAN AS skipped,
    (data ->> '$.metrics.loss')::DOUBLE AS loss,
    (data ->> '$.metrics.grad_norm')::DOUBLE AS grad_norm,
    (data ->> '$.metrics.max_drift')::DOUBLE AS max_drift,
    (data ->> '$.metrics.policy_tokens')::DOUBLE::BIGINT AS policy_tokens,
    (data ->> '$.metrics.transfer_tokens')::DOUBLE::BIGINT AS transfer_tokens,
    (data ->> '$.metrics.seconds')::DOUBLE AS seconds,
    job_id,
    (data ->> '$.metrics.entropy')::DOUBLE AS entropy,
    (data ->> '$.metrics.clip_fraction')::DOUBLE AS clip_fraction,
    (data ->> '$.metrics.mean_drift')::DOUBLE AS mean_drift,
    (data ->> '$.metrics.staleness')::DOUBLE::INTEGER AS staleness,
    (data ->> '$.metrics.mean_reward')::DOUBLE AS mean_reward,
    (data ->> '$.metrics.sampled_entropy')::DOUBLE AS sampled_entropy,
    (data ->> '$.metrics.mean_policy_tokens')::DOUBLE AS mean_policy_tokens,
    (data ->> '$.metrics.max_total_tokens')::DOUBLE::BIGINT AS max_total_tokens,
    data -> 'metrics' AS metrics
FROM events
WHERE type = 'update.completed';

-- One row for each member of each task's final group, also where its advantage is 0.
CREATE VIEW trained AS
SELECT run_id, step, member.rollout_id, member.advantage, task_id
FROM (
    SELECT run_id, step, task_group.task_id, unnest(task_group.members) AS member
    FROM (
        SELECT run_id, step, unnest(from_json(
            data -> 'groups', '[{"task_id": "TEXT", "members": [{"rollout_id": "TEXT", "advantage": "DOUBLE"}]}]'
        )) AS task_group
        FROM events JOIN updates USING (run_id, job_id)
        WHERE type = 'update.requested'
    )
);

-- One row for each successful rescue offered to the transfer term. `skipped` says why it was not used.
CREATE VIEW transfers AS
SELECT
    request.run_id,
    (request.data ->> 'step')::INTEGER AS step,
    request.data ->> 'task_id' AS task_id,
    request.data ->> 'rollout_id' AS rollout_id,
    outcome.data ->> 'skipped' AS skipped
FROM events AS request JOIN events AS outcome USING (stream_id, job_id)
WHERE request.type = 'transfer.requested' AND outcome.type = 'transfer.completed';

-- One row for each message of each rollout, worked examples included.
CREATE VIEW messages AS
SELECT run_id, rollout_id, position::INTEGER AS position, message.role, message.content
FROM (
    SELECT
        run_id,
        rollout_id,
        from_json(data -> 'messages', '[{"role": "TEXT", "content": "TEXT"}]') AS conversation,
        unnest(conversation) AS message,
        generate_subscripts(conversation, 1) AS position
    FROM rollouts JOIN documents ON digest = transcript_blob
);
