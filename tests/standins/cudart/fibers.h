#pragma once

#include <vector_types.h>

#include <cstdint>
#include <functional>

// Runs the threads of a kernel on the host. Blocks run one after another. A thread runs until it ends or must wait for
// others, and then keeps its stack in a fiber. The order of the threads changes from block to block.
namespace tandem::standin {

struct Position {
  uint3 thread;
  uint3 block;
  dim3 block_size;
  dim3 grid_size;
};

// Needs the machine's lock.
void run_grid(dim3 grid, dim3 block, const std::function<void()>& thread);

// These are for the thread that is running.
const Position& position();
void wait_for_block(int line);  // Of the source, which names the barrier.
int lane();

// Waits for the whole warp, and gives the value of another lane, or its own if that is past the end.
std::uint64_t exchange_in_warp(std::uint64_t value, int from_lane);

}  // namespace tandem::standin
