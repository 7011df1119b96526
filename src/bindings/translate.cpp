// A model as PyTorch code and tensors in memory, for `nnferry.convert`.

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/casts.h"
#include "bindings/parts.h"
#include "nnferry/api/load.h"
#include "nnferry/formats/onnx/read/reader.h"
#include "nnferry/formats/torch/write/in_memory.h"

namespace nb = nanobind;

namespace nnferry::bindings {
namespace {

nb::dict describe(const pytorch::InMemory& module) {
  const auto pair_of = [](const pytorch::SourceNames& names) {
    return nb::make_tuple(nb::tuple(texts_of(names.inputs)), nb::tuple(texts_of(names.outputs)));
  };
  nb::dict layers;
  for (const auto& [name, names] : module.layers) layers[name.c_str()] = pair_of(names);
  nb::list statements;
  for (const pytorch::SourceNames& names : module.statements) statements.append(pair_of(names));
  nb::dict ties;
  for (const pytorch::Tie& tie : module.ties) ties[tie.key.c_str()] = tie.stored_key;
  nb::dict paths;
  for (const auto& [name, path] : module.paths) paths[name.c_str()] = path;
  nb::dict result;
  result["model"] = module.model;
  result["ops"] = module.ops;
  result["inputs"] = nb::tuple(texts_of(module.inputs));
  result["aliases"] = module.aliases;
  result["tensors"] = module.tensors;
  result["ties"] = ties;
  result["paths"] = paths;
  result["layers"] = layers;
  result["statements"] = statements;
  return result;
}

/// `source` is a path, or the bytes of an ONNX model.
nb::dict translate_model(const nb::object& source, const Strings& custom_ops) {
  Bytes bytes;
  std::filesystem::path path;
  if (nb::isinstance<nb::bytes>(source)) {
    const auto data = nb::borrow<nb::bytes>(source);
    bytes = owned_bytes({data.c_str(), data.size()});
  } else {
    path = nb::cast<std::filesystem::path>(source);
  }
  return describe([&] {
    const nb::gil_scoped_release unlocked;
    Model model = bytes ? onnx_format::read(bytes) : find_source(path).read();
    return pytorch::translate_in_memory(model, custom_ops);
  }());
}

void read_tensor(const pytorch::StoredTensor& stored,
                 const nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>& out) {
  const ByteSource& bytes = *stored.tensor.bytes();
  if (std::cmp_not_equal(out.size(), bytes.size()))
    fail("{} has {} bytes, not {}", stored.key, bytes.size(), out.size());
  const nb::gil_scoped_release unlocked;
  bytes.read(0, {reinterpret_cast<std::byte*>(out.data()), out.size()});
}

}  // namespace

void add_translate(nb::module_& module) {
  module.def("translate", translate_model);
  using pytorch::StoredTensor;
  nb::class_<StoredTensor>(module, "StoredTensor")
      .def_ro("key", &StoredTensor::key)
      .def_prop_ro("dtype", pytorch::dtype_name)
      .def_prop_ro("shape", [](const StoredTensor& stored) { return stored.tensor.dims(); })
      .def("read_into", read_tensor);
}

}  // namespace nnferry::bindings
