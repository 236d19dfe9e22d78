//! What Kubernetes knows of a worker that the worker cannot say itself.

use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use kube::ResourceExt;

use super::seconds_since;
use crate::{observed::Observed, problem::Problem};

/// A worker that is killed again and again looks well in between, so a kill stays in view this long.
const OOM_SHOWN_SECONDS: i64 = 120;

pub fn pod_problem(seen: &Observed) -> Option<Problem> {
    let Some(pod) = seen.pod() else {
        let refusal = seen.workload.as_ref()?.pod_refusal.as_ref()?;
        return Some(Problem::stall(
            "WorkerRejected",
            format!("the worker's pod cannot be created: {refusal}"),
            "correct spec.worker, or the quota or policy that refuses it",
        ));
    };
    let (name, status) = (pod.name_any(), pod.status.as_ref()?);
    let container = status.container_statuses.iter().flatten().find(|container| container.name == "worker");
    let silence = || {
        Some(Problem::retry(
            "WorkerUnreachable",
            format!("pod {name} does not answer: {}", seen.report.as_ref()?.as_ref().err()?),
            "let the operator reach the worker's port 8080, if a NetworkPolicy is in the way",
        ))
    };
    placement(&name, status)
        .or_else(|| container.and_then(|container| failure(&name, container, seen)))
        // Until the kubelet has had an answer, the worker may simply not be listening yet.
        .or_else(|| container.filter(|container| container.ready).and_then(|_| silence()))
}

fn placement(pod: &str, status: &PodStatus) -> Option<Problem> {
    let mut conditions = status.conditions.iter().flatten();
    let refusal = conditions.find(|condition| condition.reason.as_deref() == Some("Unschedulable"))?;
    // Retry, since an autoscaler may be adding a node.
    Some(Problem::retry(
        "WorkerUnschedulable",
        format!("no node takes pod {pod}: {}", refusal.message.as_deref().unwrap_or_default()),
        "correct spec.worker.resources, nodeSelector, affinity or storage, or add a node",
    ))
}

fn failure(pod: &str, container: &ContainerStatus, seen: &Observed) -> Option<Problem> {
    let state = container.state.as_ref()?;
    if let Some(waiting) = &state.waiting {
        let detail = waiting.message.as_deref().unwrap_or_default();
        match waiting.reason.as_deref().unwrap_or_default() {
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
                return Some(Problem::stall(
                    "ImagePullFailed",
                    format!("pod {pod} cannot get the image {}: {detail}", container.image),
                    "correct the chart's image values, or set spec.worker.imagePullSecrets",
                ));
            }
            "CreateContainerConfigError" | "CreateContainerError" => {
                let message = format!("the container of pod {pod} cannot be created: {detail}");
                return Some(Problem::stall("WorkerRejected", message, "correct spec.worker.env"));
            }
            _ => {}
        }
    }
    let end = state.terminated.as_ref().or(container.last_state.as_ref()?.terminated.as_ref())?;
    let down = state.running.is_none();
    let recent = end.finished_at.as_ref().is_some_and(|at| seconds_since(at, seen) < OOM_SHOWN_SECONDS);
    if end.reason.as_deref() == Some("OOMKilled") && (down || recent) {
        return Some(Problem::stall(
            "WorkerOutOfMemory",
            format!("pod {pod} was killed for going over its memory limit"),
            "raise spec.worker.resources.limits.memory",
        ));
    }
    (down && end.exit_code != 0).then(|| {
        let last_words =
            end.message.as_deref().and_then(|log| log.trim().lines().last()).unwrap_or("no output");
        let class = if container.restart_count > 2 { Problem::stall } else { Problem::retry };
        class(
            "WorkerCrashed",
            format!("pod {pod} exited with code {}: {last_words}", end.exit_code),
            format!("see why with kubectl logs --previous {pod}"),
        )
    })
}
