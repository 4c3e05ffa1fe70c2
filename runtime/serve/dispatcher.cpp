#include "runtime/serve/dispatcher.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "base/bad_argument.h"
#include "base/text.h"
#include "runtime/execute/cancellation.h"
#include "runtime/execute/memory_retry.h"

namespace tandem {
namespace {

constexpr int most_sessions = 1024;

// A batch is sought among this many of the first requests that wait.
constexpr std::ptrdiff_t most_candidates = 1024;

// With an older C library, a wait is timed by the wall clock, which can be set back and which a far deadline overflows.
constexpr std::chrono::milliseconds longest_sleep{1000};

void check_pool(const PoolOptions& options) {
  if (options.sessions < 0 || options.sessions > most_sessions) {
    throw Error({.code = ErrorCode::invalid_argument,
                 .cause = concat("a pool cannot have ", options.sessions, " Sessions"),
                 .mend = concat("give a count from 1 to ", most_sessions, ", or 0 for as many as fill the cores")});
  }
  if (options.max_waiting && *options.max_waiting < 0) {
    throw Error({.code = ErrorCode::invalid_argument,
                 .cause = concat("a pool cannot have ", *options.max_waiting, " callers waiting"),
                 .mend = "give 0 or more, or leave it unset for no limit"});
  }
}

bool is_pipeline(const Program& program) { return program.compiler().options().objective == Objective::throughput; }

int usual_sessions(const Program& program) {
  const Options& options = program.compiler().options();
  if (!is_pipeline(program)) return std::max(1, thread_count({}) / thread_count(options));
  return cpu_teams(program.compiler()) + static_cast<int>(program.compiler().placement().devices.size()) - 1;
}

bool needs_watching(const RunOptions& options) { return options.deadline || options.cancellation; }

bool may_fit_alone(const std::exception_ptr& failure, std::size_t sessions) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return MemoryRetry::may_fit_alone(error, sessions);
  } catch (...) {
    return false;
  }
}

template <class Work>
std::exception_ptr failure_of(const Work& work) {
  try {
    work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace

int cpu_teams(const Compiler& compiler) {
  const auto sims = std::ranges::count(compiler.placement().devices, DeviceType::sim, &DeviceId::type);
  return std::max(1, thread_count({}) / thread_count(compiler.options()) - static_cast<int>(sims));
}

Dispatcher::Dispatcher(std::shared_ptr<const Program> program, const PoolOptions& options)
    : program_(std::move(program)), max_waiting_(options.max_waiting) {
  const ForkGuard guard;
  check_pool(options);
  const int wanted = options.sessions > 0 ? options.sessions : usual_sessions(*program_);
  try {
    for (; limit_ < wanted; ++limit_) sessions_.push_back(std::make_unique<PooledSession>(*this));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory || sessions_.empty()) throw;
  }
  for (const auto& session : sessions_) session->executor.keep_outputs_on(options.output_device);
}

Dispatcher::~Dispatcher() {
  const ForkWindow window;
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return submitted_.empty() && ended_.empty() && running_ == 0; });
}

void Dispatcher::start_workers() {
  for (const auto& session : sessions_) session->worker.start();
}

void Dispatcher::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options) {
  if (must_end(options)) end_run(options, program_->compiler().graph().source);
  if (program_->joins_requests || is_pipeline(*program_)) start_workers();
  Ticket ticket{{inputs, outputs, &options, true}};
  const CancellationState::Alarm alarm(options, mutex_, ticket.wake);
  Lock lock(mutex_);
  join_queue(ticket);
  wait_for_end(ticket, lock);
  if (ticket.job.error) std::rethrow_exception(ticket.job.error);
}

// A state's step cannot be taken back from a worker, so nothing is asked of its caller meanwhile.
void Dispatcher::wait_for_end(Ticket& ticket, Lock& lock) {
  using enum Ticket::Phase;
  const RunOptions& options = *ticket.job.options;
  Interrupts interrupts(options, program_->compiler().graph().source);
  std::exception_ptr interruption;
  while (ticket.phase != ended) {
    if (interruption && try_leave(ticket, interruption)) return;
    if (ticket.phase == lent) {
      serve_alone(ticket, lock);
    } else if (interruption || (ticket.phase == with_worker && options.state != nullptr)) {
      ticket.wake.wait_for(lock, Worker::tick);
    } else {
      auto until = RunOptions::Clock::now() + (options.poll ? Interrupts::poll_interval : longest_sleep);
      if (options.deadline) until = std::min(until, *options.deadline);
      const auto is_served = [&] { return ticket.phase == lent || ticket.phase == ended; };
      ticket.wake.wait_until(lock, until, [&] { return is_served() || must_end(options); });
      if (is_served() || (ticket.phase == with_worker && options.state != nullptr)) continue;
      const bool was_apart = std::exchange(ticket.is_apart, ticket.is_apart || options.state != nullptr);
      lock.unlock();
      interruption = failure_of([&] { interrupts.check(); });
      lock.lock();
      if (options.state != nullptr) ticket.is_apart = was_apart;
    }
  }
  if (interruption) ticket.job.error = interruption;
}

void Dispatcher::submit(RunRequest request, std::function<void(RunRequest)> done) {
  if (!done) throw bad_argument("a request was submitted without a callback", "give one");
  start_workers();
  notifier_.start();
  std::list<Submission> own(1);
  Submission& submission = own.front();
  submission.request = std::move(request);
  submission.done = std::move(done);
  submission.ticket.job = job_for(*program_, submission.request);
  submission.ticket.submission = own.begin();
  const RunOptions& options = submission.request.options;
  const std::scoped_lock lock(mutex_);
  const auto state_of = [](const Submission& other) { return other.request.options.state; };
  if (options.state != nullptr && std::ranges::count(submitted_, options.state, state_of) > 0) {
    throw Error({ErrorCode::busy, program_->compiler().graph().source, "the state is in use by another request",
                 "submit a step when the one before it has ended"});
  }
  join_queue(submission.ticket);
  submitted_.splice(submitted_.end(), own);
  if (needs_watching(options) && watched_++ == 0) notifier_.wake();
}

void Dispatcher::end_late_submissions() {
  next_sweep_ = RunOptions::Clock::now() + Worker::tick;
  for (auto next = submitted_.begin(); next != submitted_.end();) {
    Ticket& ticket = next++->ticket;
    const RunOptions& options = *ticket.job.options;
    if (must_end(options))
      try_leave(ticket, failure_of([&] { end_run(options, program_->compiler().graph().source); }));
  }
}

// Calls back for the submitted requests that have ended. True while any may yet be late or cancelled.
bool Dispatcher::notify() {
  Lock lock(mutex_);
  if (watched_ > 0 && RunOptions::Clock::now() >= next_sweep_) end_late_submissions();
  for (std::size_t left = ended_.size(); left > 0; --left) {
    Submission& submission = ended_.front();
    lock.unlock();
    submission.request.error = std::move(submission.ticket.job.error);
    submission.request.batch_requests = submission.ticket.batch_requests;
    std::exchange(submission.done, {})(std::move(submission.request));
    lock.lock();
    ended_.pop_front();
  }
  changed_.notify_all();
  return watched_ > 0;
}

void Dispatcher::release_memory() {
  const std::scoped_lock lock(mutex_);
  release_idle_sessions();
  limit_ = static_cast<int>(sessions_.size());
  program_->batch_limit.reset();
  admit();
}

PoolStatus Dispatcher::status() const {
  const std::scoped_lock lock(mutex_);
  return {limit_, running_, static_cast<int>(queue_.size()), requests_, runs_};
}

void Dispatcher::join_queue(Ticket& ticket) {
  const bool must_wait = !queue_.empty() || session_for(ticket) == nullptr;
  if (must_wait && max_waiting_ && std::ssize(queue_) >= *max_waiting_) {
    throw Error({.code = ErrorCode::busy,
                 .where = program_->compiler().graph().source,
                 .cause = concat("every Session is in use, and the queue is full at ", *max_waiting_),
                 .mend = "try again later"});
  }
  queue_.reserve(std::bit_ceil(tickets_ + 1));
  for (const auto& session : sessions_) session->tickets.reserve(1);
  ++tickets_;
  ticket.prefers_worker = must_wait && is_pipeline(*program_) && !ticket.job.options->poll;
  queue_.push_back(&ticket);
  admit();
  changed_.notify_all();
}

void Dispatcher::return_to_queue(Ticket& ticket) {
  ticket.phase = Ticket::Phase::waiting;
  ticket.job.error = nullptr;
  queue_.insert(queue_.begin(), &ticket);
}

bool Dispatcher::try_leave(Ticket& ticket, std::exception_ptr error) {
  PooledSession* const session = ticket.session;
  if (ticket.phase == Ticket::Phase::waiting) {
    std::erase(queue_, &ticket);
  } else if (ticket.phase == Ticket::Phase::lent) {
    release(*session, false);
  } else if (session->batch && session->batch->try_leave(ticket.job)) {
    std::erase(session->tickets, &ticket);
  } else {
    return false;
  }
  ticket.job.error = std::move(error);
  end(ticket, 0);
  admit();
  return true;
}

void Dispatcher::end(Ticket& ticket, int batch_requests) {
  ticket.phase = Ticket::Phase::ended;
  ticket.batch_requests = ticket.job.error ? 0 : batch_requests;
  requests_ += ticket.job.error ? 0 : 1;
  --tickets_;
  if (!ticket.submission) return ticket.wake.notify_one();
  watched_ -= needs_watching(*ticket.job.options) ? 1 : 0;
  ended_.splice(ended_.end(), submitted_, *ticket.submission);
  notifier_.wake();
}

// The first that is free, so that a light load touches the memory of few.
Dispatcher::PooledSession* Dispatcher::session_for(const Ticket& ticket) const {
  if (runs_alone_ || (ticket.needs_pool && running_ > 0)) return nullptr;
  for (int index = 0; index < limit_; ++index) {
    if (!sessions_[index]->taken) return sessions_[index].get();
  }
  return nullptr;
}

void Dispatcher::admit() {
  while (!queue_.empty()) {
    Ticket& next = *queue_.front();
    next.session = session_for(next);
    if (next.session == nullptr) return;
    PooledSession& session = *next.session;
    if (next.needs_pool) release_idle_sessions();
    queue_.erase(queue_.begin());
    session.taken = true;
    if (!next.needs_pool) next.limit = limit_;
    ++running_;
    runs_alone_ = next.needs_pool;
    session.tickets.assign(1, &next);
    gather_batch(next);
    if (session.batch || next.submission || next.prefers_worker) {
      for (Ticket* ticket : session.tickets) ticket->phase = Ticket::Phase::with_worker;
      session.worker.wake();
    } else {
      next.phase = Ticket::Phase::lent;
      session.tickets.clear();
      next.wake.notify_one();
    }
  }
}

void Dispatcher::gather_batch(Ticket& first) {
  PooledSession& session = *first.session;
  if (queue_.empty() || first.is_apart || !program_->joins_requests || !session.executor.output_device().is_host())
    return;
  const auto candidates = queue_.begin() + std::min(std::ssize(queue_), most_candidates);
  try {
    session.tickets.reserve(candidates - queue_.begin() + 1);
    if (!session.batch.emplace(*program_).add(first.job)) return session.batch.reset();
    for (Ticket*& other : std::ranges::subrange(queue_.begin(), candidates)) {
      if (other->is_apart || !session.batch->add(other->job)) continue;
      other->session = &session;
      session.tickets.push_back(std::exchange(other, nullptr));
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // Those that have joined go ahead.
  }
  std::erase(queue_, nullptr);
  if (session.tickets.size() == 1) session.batch.reset();
}

bool Dispatcher::serve(PooledSession& session) {
  Lock lock(mutex_);
  if (session.batch) {
    serve_batch(session, lock);
  } else if (!session.tickets.empty()) {
    serve_alone(*session.tickets.front(), lock);
  }
  return false;
}

// If a run fits only when it is alone, the pool has too many Sessions, and goes on with fewer.
void Dispatcher::serve_alone(Ticket& ticket, Lock& lock) {
  PooledSession& session = *ticket.session;
  lock.unlock();
  const std::exception_ptr error = run_alone(session.executor, ticket.job);
  const bool tries_again = error && !ticket.needs_pool && may_fit_alone(error, sessions_.size());
  lock.lock();
  release(session, !error);
  if (tries_again) {
    ticket.needs_pool = ticket.is_apart = true;
    return_to_queue(ticket);
  } else {
    if (!error && ticket.needs_pool) limit_ = std::clamp(ticket.limit - 1, 1, limit_);
    ticket.job.error = error;
    end(ticket, 1);
  }
  admit();
}

// The states of a batch are about to take their next step. The first to come back would run alone and make all others
// wait for that, so the session is kept for them a moment.
void Dispatcher::serve_batch(PooledSession& session, Lock& lock) {
  constexpr int runs_per_wait = 8;
  const auto start = RunOptions::Clock::now();
  lock.unlock();
  const bool has_run = session.batch->run(session.executor);
  lock.lock();
  const int expected =
      std::min(static_cast<int>(queue_.size() + session.tickets.size()), program_->compiler().options().max_batch);
  for (Ticket* ticket : session.tickets | std::views::reverse) {
    if (has_run || ticket->job.error) continue;
    ticket->is_apart = true;
    return_to_queue(*ticket);
  }
  for (Ticket* ticket : session.tickets) {
    if (ticket->phase != Ticket::Phase::waiting) end(*ticket, static_cast<int>(session.batch->size()));
  }
  if (has_run && program_->compiler().graph().state && max_waiting_.value_or(expected) >= expected) {
    const RunOptions::Clock::duration longest = Worker::tick;
    changed_.wait_for(lock, std::min((RunOptions::Clock::now() - start) / runs_per_wait, longest),
                      [&] { return std::ssize(queue_) >= expected; });
  }
  release(session, has_run);
  admit();
  changed_.notify_all();
}

// A light load never reaches the later sessions, so their memory is judged by the runs of the others.
void Dispatcher::release(PooledSession& session, bool has_run) {
  if (!session.taken) return;
  for (const auto& other : sessions_) {
    if (has_run && !other->taken) other->executor.shrink_after(session.executor);
  }
  runs_ += has_run ? 1 : 0;
  session.tickets.clear();
  session.batch.reset();
  session.taken = false;
  --running_;
  runs_alone_ = false;
}

void Dispatcher::release_idle_sessions() {
  for (const auto& session : sessions_) {
    if (!session->taken) session->executor.release_memory();
  }
}

// A fork does not wait for the mutex, so the lists may be half changed. It finds each Executor between two steps.
void Dispatcher::forget_callers() {
  std::construct_at(&mutex_);
  std::construct_at(&changed_);
  std::construct_at(&queue_);
  std::construct_at(&submitted_);
  std::construct_at(&ended_);
  for (const auto& session : sessions_) {
    session->taken = false;
    std::construct_at(&session->tickets);
    std::construct_at(&session->batch);
  }
  tickets_ = watched_ = 0;
  running_ = 0;
  runs_alone_ = false;
}

}  // namespace tandem
