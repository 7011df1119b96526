#pragma once

#include <onnx/defs/parser.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "nnferry/cases/cases.h"
#include "nnferry/graph/tensor.h"

/// A case's values, as ONNX's messages.
namespace nnferry::cases {

Data data_of(const Tensor& tensor);

/// The `schema::ExternalData` of a case: it throws.
Bytes no_external_data(const onnx::TensorProto& tensor, std::int64_t size);

/// A tensor's type has its dims; that of a sequence's elements has none.
onnx::TypeProto type_of(const Data& data);

/// The contents of the value's `.pb` file. Throws unless it is of the declared type. Where that is an optional, the
/// value need not be wrapped in one.
std::string serialize(const Data& data, const onnx::ValueInfoProto& declared);

/// Reads one message in ONNX's text syntax.
template <typename Message>
Message parse_text(std::string_view text) {
  Message message;
  std::string problem;
  try {
    onnx::OnnxParser parser(text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text);
    const onnx::Common::Status status = parser.Parse(message);
    if (status.IsOK() && parser.EndOfInput()) return message;
    problem = status.IsOK() ? "there is text left over at " + parser.GetCurrentPos() : status.ErrorMessage();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  std::ranges::replace(problem, '\n', ' ');
  fail("syntax error: {}", printable(problem.substr(0, 400)));
}

}  // namespace nnferry::cases
