// The implementation of a Model: its Compiler, its open devices, their weights, and a cache of plans for recent shapes.
#pragma once

#include <tandem/options.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/threads/fork.h"
#include "graph/state.h"
#include "kernels/registry.h"
#include "runtime/compile/compiler.h"
#include "runtime/execute/batch_limit.h"
#include "runtime/execute/counted_device.h"
#include "runtime/execute/plan_cache.h"
#include "runtime/execute/weights/weight_store.h"

namespace tandem {

class SavedPack;

// What a Session says when it asks for a plan: the memory that it holds, and which plans may be evicted.
struct MemoryRequest {
  enum class Eviction {
    none,    // The plan must fit beside the others, whose weights it may use.
    others,  // All other plans are evicted.
    all,     // So is a plan for these shapes, since it left too little room for workspaces.
  };

  Eviction eviction = Eviction::none;
  DeviceBytes workspaces = {};        // Room to leave for precompiled code.
  DeviceBytes arenas = {};            // Those that the Session holds.
  DeviceBytes carried = {};           // What it holds for the stage's inputs and outputs.
  std::vector<bool> has_buffer = {};  // As in MemoryInUse.
  bool is_observed = false;           // The run reports its steps, so it needs a plan that was made for its shapes.
};

// Safe to share between threads.
class Program {
 public:
  using Opener = std::function<std::shared_ptr<Device>(DeviceId, const Options&)>;

  // It depends on no file afterwards. `path` is the model's file, beside which there may be a pack.
  Program(Graph graph, const Options& options, const std::string& path = {});

  // `original` is given for a variant, and must outlive it.
  explicit Program(Compiler compiler, const Opener& open = open_device, const Program* original = nullptr);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { destruction_guard_.emplace(); }

  const Compiler& compiler() const { return compiler_; }
  // These are the caller's, and so without the state's.
  const std::vector<InputSpec>& inputs() const { return inputs_; }
  const std::vector<std::string>& output_names() const { return output_names_; }
  const std::vector<OutputSpec>& outputs() const;  // Worked out when first asked for.

  const std::shared_ptr<CountedDevice>& counted_device(DeviceId id) const { return devices_.at(id); }
  Device& device(DeviceId id) const { return *counted_device(id); }

  // The first stage's plan, which was made at load, if no input has a free size. It may be evicted.
  const std::shared_ptr<const LoadedPlan>& fixed_plan() const { return fixed_plan_; }

  // The same model with these optional inputs, which are sorted, after its own. It shares the devices and the weights.
  std::shared_ptr<const Program> variant(const std::vector<std::string>& optional_inputs) const;

  // The same model in the placement for long prompts, if `tokens` are that many. Otherwise null.
  std::shared_ptr<const Program> variant_for_prompt(std::int64_t tokens) const;

  // The same model, for a step of this many states at once.
  std::shared_ptr<const Program> variant_for_states(std::size_t count) const;

  // Those in which the steps that are joined must be alike.
  const std::vector<InputAxis>& shared_axes() const { return shared_axes_; }

  // Runs StateSpec::prelude. Null without one.
  const std::shared_ptr<const Program>& prelude() const { return prelude_; }

  // Calls `allocate`, which takes these bytes for a State. Throws if a run would no longer fit the budgets.
  // Plans whose weights are in the way are evicted, so that the next ones stream more.
  void with_room_for_state(const DeviceBytes& bytes, const std::function<void()>& allocate) const;

  // Throws if it uses a GPU, and was loaded before this process was forked.
  void refuse_if_inherited() const;

  // As Model::notes.
  const std::vector<std::string>& load_notes() const { return load_notes_; }

  // The notes of all plans so far, and on captures that failed. Each is kept once.
  std::vector<std::string> fallbacks() const;
  void note_fallback(const std::string& note) const;

  // Whether a device has withdrawn any kernel since this plan was made. A failed run is then worth a new plan.
  bool is_outdated(const LoadedPlan& plan) const { return plan.revision != revision(); }

  // The caller must not hold it.
  void discard(const LoadedPlan& plan) const;

  mutable std::atomic<int> captured_graphs = 0;
  mutable std::atomic<std::int64_t> most_piece_tokens = piece_tokens;  // Halved whenever a piece has not fitted.
  mutable std::atomic<bool> joins_requests = false;  // Options::max_batch asks for it, and no answer would change.
  mutable BatchLimit batch_limit;
  mutable std::atomic<int> plans_made = 0;  // For runs, and not counting those that were resized.

  std::size_t most_shapes() const { return plans_.most_shapes(); }
  std::size_t weight_bytes(DeviceId device) const { return weights_->bytes_on(device); }

  // As Model::check_devices.
  void check_devices() const;

  // Each throws unless the caller's tensors suit the model. The first allocates nothing.
  void check_counts(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;
  void check_types(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;
  void check_caller(std::span<const Tensor> inputs,
                    std::span<const Tensor> outputs) const;  // Both, without the state's.

  // Finds a stage's plan, or else resizes one, or else makes one. If none fits, no plan is evicted.
  std::shared_ptr<const LoadedPlan> plan_for(std::size_t stage, Tensors inputs,
                                             std::span<const DeviceId> output_devices,
                                             const MemoryRequest& request = {}) const;

  // The types of the stage's outputs by symbolic inference, which computes nothing. An unknown one is marked absent.
  // Returns nothing if a cached plan already has them.
  std::vector<Binding> foresee_outputs(std::size_t stage, Tensors inputs,
                                       std::span<const DeviceId> output_devices) const;

  // Drops the plans that no Session uses and that `is_unwanted`, and so the constants that were made for them.
  void forget_plans(const std::function<bool(const PlanSizes&)>& is_unwanted) const;

 private:
  // With a path, even an empty one, `compiler` has been through detach_from_files.
  Program(Compiler compiler, const Opener& open, const Program* original, const std::optional<std::string>& path);

  int revision() const;
  Plan plan_fixed_shapes() const;
  void load_first_weights(const std::optional<std::string>& path);
  std::shared_ptr<const LoadedPlan> load_only_plan(Plan plan, SavedPack& saved);
  void preload_weights(SavedPack& saved);
  void allow_batches();
  void add_prompt_variant(const Opener& open);
  void insist_on_room(const Plan& plan, const MemoryRequest& request) const;
  std::shared_ptr<const LoadedPlan> resized_plan(std::size_t stage, const std::vector<Binding>& inputs,
                                                 std::span<const DeviceId> output_devices,
                                                 const MemoryRequest& request) const;
  std::vector<Memory> load(std::span<const Weight> weights, SavedPack* saved = nullptr) const;
  std::shared_ptr<LoadedPlan::EvictionLock> eviction_lock() const;
  void open_devices(const Opener& open);
  MemoryInUse memory_in_use(const MemoryRequest& request) const;
  void evict_all_but(const LoadedPlan* kept) const;
  std::shared_ptr<const LoadedPlan> load(Plan plan, SavedPack* saved = nullptr) const;
  std::shared_ptr<const LoadedPlan> with_weights(Plan plan, std::vector<Memory> weights) const;

  std::optional<ForkGuard> destruction_guard_;  // Lasts while the members below are destroyed.
  const Program& original_;                     // Itself, unless it is a variant.
  Compiler compiler_;
  std::vector<InputSpec> inputs_;
  std::vector<std::string> output_names_;
  std::vector<InputAxis> shared_axes_;
  std::shared_ptr<const Program> prelude_;
  std::map<DeviceId, std::shared_ptr<CountedDevice>> devices_;
  std::shared_ptr<const LoadedPlan> fixed_plan_;

  std::vector<std::string> load_notes_;

  mutable std::mutex fallbacks_mutex_;
  mutable std::vector<std::string> fallbacks_;

  mutable ForkSafeMutex outputs_mutex_;
  mutable std::vector<OutputSpec> outputs_;

  // Under a budget, a plan depends on what is in use, so one caller plans at a time.
  mutable ForkSafeMutex budget_mutex_;
  // Under that mutex: the weights that outlast an eviction. On a thread's stack, a fork could strand them.
  mutable std::vector<std::shared_ptr<void>> still_needed_;
  std::shared_ptr<WeightStore> weights_;
  mutable PlanCache plans_;

  mutable std::mutex preloaded_mutex_;
  mutable std::vector<Memory> preloaded_;  // Until the first plan has taken those that it needs.

  // Under the budget's mutex: a decoder's weights on the host. They outlast the evictions between prompts and tokens.
  mutable std::set<Memory> host_weights_;

  std::shared_ptr<const Program> prompt_variant_;
  mutable ForkSafeMutex variants_mutex_;
  mutable std::map<std::vector<std::string>, std::shared_ptr<const Program>> variants_;
  mutable std::map<std::size_t, std::shared_ptr<const Program>> state_variants_;

  bool is_inherited_ = false;
  AfterFork after_fork_{[this] { is_inherited_ = true; }};
};

}  // namespace tandem
