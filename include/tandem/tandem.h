#pragma once

#include <tandem/device_id.h>
#include <tandem/error.h>
#include <tandem/files.h>
#include <tandem/model.h>
#include <tandem/options.h>
#include <tandem/plan_summary.h>
#include <tandem/tensor.h>
