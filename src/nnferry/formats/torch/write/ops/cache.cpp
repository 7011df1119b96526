// The nodes that `passes/caches.cpp` makes.

#include <algorithm>

#include "nnferry/formats/torch/write/emit/emitter.h"
#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/emit/registry.h"
#include "nnferry/formats/torch/write/python/printer.h"

namespace nnferry::pytorch {
namespace {

void convert_split_cache(Op& op) {
  const std::int64_t kinds = op.integer("kinds", 0);
  Exprs shapes;
  DType dtype = DType::Undefined;
  for (std::int64_t kind = 0; op.has(1) && kind < kinds; ++kind) {
    const Type type = op.attribute<Type>(fmt::format("type{}", kind)).value();
    Exprs sizes;
    for (const Dim& dim : *type.shape)
      sizes.push_back(dim.is_static() ? Expr(*dim.value()) : dim == op.dim(1, 0) ? op.size(1, 0) : py::str(dim.name()));
    shapes.push_back(py::tuple(sizes));
    dtype = type.dtype;
  }
  Exprs arguments{op.input(), op.integer("layers", 0), kinds};
  if (!shapes.empty()) {
    const auto is_like_first = [&](const Expr& each) { return py::print(each) == py::print(shapes[0]); };
    if (std::ranges::all_of(shapes, is_like_first)) shapes.resize(1);
    arguments.insert(arguments.end(),
                     {op.emitter().local(py::list(shapes), "shapes", false), op.dtype_of(dtype), op.device()});
  }
  arguments.push_back(kw_unless(!op.flag("by_kind"), "by_kind", true));
  op.result(op.emitter().local(helper("split_cache", arguments), "cache"));
}

void convert_cache_layer(Op& op) {
  const Strings kinds = op.attribute<Strings>("kinds").value();
  const Exprs tensors = op.unpack(op.input()[op.integer("layer", 0)], kinds.size());
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    tensors[i].variable()->hint = "past_" + kinds[i];
    op.emitter().note_cached(tensors[i]);
    op.result(i, tensors[i]);
  }
}

void convert_extend_cache(Op& op) {
  const Strings kinds = op.attribute<Strings>("kinds").value();
  const Ints copied = op.ints("copied");
  Exprs tensors;
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    const Expr tensor = op.input(i + 1);
    if (tensor.variable() != nullptr) {
      tensor.variable()->hint = kinds[i];
      op.emitter().note_cached(tensor);
    }
    tensors.push_back(copied[i] != 0 ? tensor.method("clone") : tensor);
  }
  const Expr list = op.emitter().local(op.input() + py::list(tensors), "present");
  op.emitter().note_cached(list);
  op.result(list);
}

}  // namespace

void add_cache_ops(Converters& registry) {
  registry.add("nnferry::SplitCache", convert_split_cache);
  registry.add("nnferry::CacheLayer", convert_cache_layer);
  registry.add("nnferry::CacheTensor",
               [](Op& op) { op.result(op.input()[op.integer("layer", 0)][op.integer("kind", 0)]); });
  registry.add("nnferry::NewCache", [](Op& op) { op.result(op.emitter().local(py::list({}), "present")); });
  registry.add("nnferry::ExtendCache", convert_extend_cache);
}

}  // namespace nnferry::pytorch
