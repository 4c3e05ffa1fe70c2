#include "runtime/execute/memory_retry.h"

#include <algorithm>

namespace tandem {

bool MemoryRetry::recover(const Error& error, const std::function<void()>& unbind_plans) {
  using Eviction = MemoryRequest::Eviction;
  constexpr int most_failures = 2;
  const Compiler& compiler = resources_.program().compiler();
  if (error.code() != ErrorCode::out_of_memory || compiler.budgets().empty()) return false;

  // The first refusal of a workspace may come from what earlier runs left behind.
  const DeviceBytes refused = resources_.take_refused_workspaces();
  const bool needs_more_workspace = failures_ > 0 && make_room_for(refused);
  if (!needs_more_workspace && ++failures_ > most_failures) return false;
  const bool is_last = failures_ == most_failures;
  // If the outputs do not fit, planning again gives an error that names a budget with room for them.
  const bool plans_again = (tensors_.take_outputs_over_budget() && is_last) || needs_more_workspace;
  request_.eviction = std::max(request_.eviction, plans_again ? Eviction::all : Eviction::others);

  unbind_plans();
  resources_.free_arenas();
  tensors_.free_outputs_of(compiler.staging().stages[stage_]);
  if (is_last) tensors_.free_all_but_live_at(stage_);
  return true;
}

// False if the request has that much room already.
bool MemoryRetry::make_room_for(const DeviceBytes& workspaces) {
  bool grew = false;
  for (const auto& [device, bytes] : workspaces) {
    grew |= bytes > request_.workspaces[device];
    request_.workspaces[device] = std::max(request_.workspaces[device], bytes);
  }
  return grew;
}

}  // namespace tandem
