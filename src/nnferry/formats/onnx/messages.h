#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "nnferry/io/wire.h"

/// As much of onnx.proto as it takes to find the tensors in a serialized model.
namespace nnferry::onnx_format {

enum class Message : std::uint8_t { Model, Training, Function, Graph, Node, Attribute, Tensor };

/// What the field holds, if a dense tensor can be reached through it.
inline std::optional<Message> nested_message(Message outer, std::uint64_t field) {
  struct Nesting {
    Message outer;
    std::uint64_t field;
    Message inner;
  };
  static constexpr auto kNestings = std::to_array<Nesting>({
      {Message::Model, 7, Message::Graph},
      {Message::Model, 20, Message::Training},
      {Message::Model, 25, Message::Function},
      {Message::Training, 1, Message::Graph},
      {Message::Training, 2, Message::Graph},
      {Message::Function, 7, Message::Node},
      {Message::Function, 11, Message::Attribute},
      {Message::Graph, 1, Message::Node},
      {Message::Graph, 5, Message::Tensor},
      {Message::Node, 5, Message::Attribute},
      {Message::Attribute, 5, Message::Tensor},
      {Message::Attribute, 6, Message::Graph},
      {Message::Attribute, 10, Message::Tensor},
  });
  for (const Nesting& each : kNestings) {
    if (each.outer == outer && each.field == field) return each.inner;
  }
  return std::nullopt;
}

}  // namespace nnferry::onnx_format
