#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <tandem/tandem.h>

#include <string_view>

// The extension module tandem._native, whose contract is python/tandem/_native.pyi.
namespace tandem::python {

namespace nb = nanobind;

// Keeps a Python array's memory alive.
using Array = nb::ndarray<nb::ro>;

// Bytes that are not UTF-8 are written as escapes.
nb::str text(std::string_view bytes);

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// Unlike nanobind's guard, it lets the interpreter exit while a daemon thread is at work.
class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

template <class Work>
auto without_gil(const Work& work) {
  const ReleasedGil released;
  return work();
}

// Each refuses what DLPack cannot hand over.
Array to_read(nb::handle value);
Array to_write(nb::handle value);

// A view, valid while the array lives. Refuses one that is not dense.
Tensor tensor_of(const Array& array);

// A NumPy array that shares the elements. NumPy lacks bfloat16, so that gives an object which offers only DLPack.
nb::object to_python(const Tensor& tensor);

// A Model with the pool that runs it.
class ServedModel {
 public:
  // `weights` is memory that the Model reads in place.
  ServedModel(Model model, const PoolOptions& options, std::vector<Array> weights = {});
  ServedModel(ServedModel&&) noexcept = default;
  ~ServedModel();

  const Model& model() const { return state_->model; }

  // Throws in a forked process, which has neither the pool's threads nor its devices.
  SessionPool& pool() const;

 private:
  struct State {
    std::vector<Array> weights;
    Model model;
    SessionPool pool;
  };

  std::unique_ptr<State> state_;
  int process_;
};

void bind_model(nb::module_& module);
void bind_tvm(nb::module_& module);

}  // namespace tandem::python
