// Opens or describes a device by its id.
#pragma once

#include <tandem/model.h>
#include <tandem/options.h>

#include <memory>
#include <string>

#include "kernels/device.h"

namespace tandem {

// Throws device_unavailable, with the reason and the mend, for a device that is absent.
// Of the options, only those about devices matter. list_devices, of the public API, is defined with these.
std::shared_ptr<Device> open_device(DeviceId id, const Options& options);

// What a planner needs to know about a device, present or not.
std::shared_ptr<const Target> describe_device(DeviceId id, const Options& options);

// Computes constants with the CPU's kernels, for calls that are neither views nor expansions.
Evaluator make_evaluator(const Options& options);

// The name of the instruction set that the CPU's kernels use on this processor.
std::string host_instruction_set();

// The number of threads that Options::threads stands for.
int thread_count(const Options& options);

}  // namespace tandem
