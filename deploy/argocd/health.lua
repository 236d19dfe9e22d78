-- Argo CD's health check for tailrace.dev/CdcPipeline.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the operator" }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready, stalled, slot = conditions.Ready or {}, conditions.Stalled or {}, conditions.SlotHealthy or {}

if stalled.status == "True" then
  return { status = "Degraded", message = stalled.message }
end
if conditions.Degraded then
  return { status = "Degraded", message = conditions.Degraded.message }
end
-- Before suspension: a suspended pipeline is the likeliest to fill the source's disk.
if slot.status == "False" then
  return { status = "Degraded", message = slot.message }
end
if obj.spec.suspend then
  return { status = "Suspended", message = (conditions.Suspended or ready).message }
end
return { status = ready.status == "True" and "Healthy" or "Progressing", message = ready.message }
