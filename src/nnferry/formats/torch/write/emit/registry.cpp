#include "nnferry/formats/torch/write/emit/registry.h"

#include <utility>

namespace nnferry::pytorch {

void Converters::add(std::string_view op, std::function<void(Op&)> convert, Elements elements) {
  Registry::add(op, {std::move(convert), elements});
}

}  // namespace nnferry::pytorch
