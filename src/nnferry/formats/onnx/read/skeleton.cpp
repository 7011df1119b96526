#include "nnferry/formats/onnx/read/skeleton.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "nnferry/formats/onnx/messages.h"
#include "nnferry/graph/error.h"
#include "nnferry/graph/limits.h"

namespace nnferry::onnx_format {
namespace {

/// A field below this size is copied as it is, with whatever tensors it holds.
constexpr std::int64_t kLargeField = 1024;
constexpr std::int64_t kWindowBytes = 16 << 10;
/// An entry of two bytes takes up to a hundred times that once it is parsed.
constexpr std::size_t kMostEntries = 8 * limits::kExpandedNodes;

/// `float_data`, `raw_data` and `double_data`: each holds plain little-endian elements.
bool is_tensor_data(std::uint64_t field) { return field == 4 || field == 9 || field == 10; }

void append_field(std::string& out, std::uint64_t field, std::string_view payload) {
  append_varint(out, (field << 3) | kDelimited);
  append_varint(out, payload.size());
  out += payload;
}

void append_external_data(std::string& tensor, std::int64_t offset, std::int64_t length) {
  const auto append_entry = [&](std::string_view key, std::string_view value) {
    std::string entry;
    append_field(entry, 1, key);
    append_field(entry, 2, value);
    append_field(tensor, 13, entry);
  };
  append_entry("location", kOwnFile);
  append_entry("offset", std::to_string(offset));
  append_entry("length", std::to_string(length));
  append_varint(tensor, (14 << 3) | kVarint);  // data_location = EXTERNAL
  append_varint(tensor, 1);
}

class Walker {
 public:
  explicit Walker(const ByteSource& source) : source_(&source) {}

  std::string walk(Message message, std::int64_t end, int depth) {
    if (depth > 3 * (limits::kNesting + 2)) fail("subgraphs are nested more than {} deep", limits::kNesting);
    std::string out;
    struct Data {
      std::uint64_t tag;
      std::int64_t offset;
      std::int64_t length;
    };
    std::vector<Data> data;
    while (position_ < end) {
      const std::uint64_t tag = varint();
      const std::uint64_t field = tag >> 3;
      if ((tag & 7) != kDelimited) {
        copy_scalar(tag, out);
        continue;
      }
      const std::int64_t length = payload_length(end);
      const std::optional<Message> inner = nested_message(message, field);
      count_entry(inner);
      if (message == Message::Tensor && is_tensor_data(field)) {
        if (length > 0) data.push_back({tag, position_, length});
        position_ += length;
      } else if (length >= kLargeField && inner) {
        append_field(out, field, walk(*inner, position_ + length, depth + 1));
      } else {
        copy_delimited(tag, length, out);
      }
    }
    if (position_ != end) damaged();
    if (data.size() == 1) {
      append_external_data(out, data[0].offset, data[0].length);
    } else {
      // Protobuf lets a writer split a list of numbers into several fields. Those have to be loaded.
      for (const Data& part : data) {
        position_ = part.offset;
        copy_delimited(part.tag, part.length, out);
      }
      position_ = end;
    }
    return out;
  }

 private:
  [[noreturn]] void damaged() const { fail("the file is damaged near byte {}", position_); }

  void count_entry(std::optional<Message> kind) {
    if (kind == Message::Node && ++nodes_ > limits::kExpandedNodes) {
      fail("it has more than {} nodes", limits::kExpandedNodes);
    }
    if (++entries_ > kMostEntries) fail("its lists have more than {} entries", kMostEntries);
  }

  void need(std::uint64_t count) const {
    if (std::cmp_greater(count, source_->size() - position_)) {
      fail("the file is cut short: it has {} bytes, but its contents need at least {}", source_->size(),
           static_cast<std::uint64_t>(position_) + std::min(count, std::uint64_t{1} << 62));
    }
  }

  /// The next bytes: at least one, and enough for a number unless the file ends first.
  std::string_view ahead() {
    need(1);
    const std::int64_t end = std::min(position_ + std::int64_t{kLongestVarint}, source_->size());
    if (position_ < window_start_ || end > window_start_ + std::ssize(window_)) {
      window_start_ = position_;
      window_.resize(static_cast<std::size_t>(std::min(kWindowBytes, source_->size() - position_)));
      source_->read(position_, std::as_writable_bytes(std::span(window_)));
    }
    return std::string_view(window_).substr(static_cast<std::size_t>(position_ - window_start_));
  }

  std::uint64_t varint() {
    std::string_view rest = ahead();
    const std::size_t before = rest.size();
    const std::optional<std::uint64_t> value = take_varint(rest);
    if (!value && before < kLongestVarint) need(before + 1);
    if (!value) damaged();
    position_ += static_cast<std::int64_t>(before - rest.size());
    return *value;
  }

  std::int64_t payload_length(std::int64_t end) {
    const std::uint64_t length = varint();
    need(length);
    if (std::cmp_greater(length, end - position_)) damaged();
    return static_cast<std::int64_t>(length);
  }

  void copy(std::int64_t count, std::string& out) {
    for (const std::int64_t end = position_ + count; position_ < end;) {
      const std::string_view bytes = ahead().substr(0, static_cast<std::size_t>(end - position_));
      out += bytes;
      position_ += std::ssize(bytes);
    }
  }

  void copy_delimited(std::uint64_t tag, std::int64_t length, std::string& out) {
    append_varint(out, tag);
    append_varint(out, static_cast<std::uint64_t>(length));
    copy(length, out);
  }

  void copy_scalar(std::uint64_t tag, std::string& out) {
    if (tag < 8) damaged();
    append_varint(out, tag);
    switch (tag & 7) {
      case kVarint: append_varint(out, varint()); break;
      case kFixed64: copy(8, out); break;
      case kFixed32: copy(4, out); break;
      default: damaged();
    }
  }

  const ByteSource* source_;
  std::int64_t position_ = 0;
  std::size_t nodes_ = 0;
  std::size_t entries_ = 0;
  std::string window_;
  std::int64_t window_start_ = 0;
};

}  // namespace

std::string read_skeleton(const ByteSource& model) { return Walker(model).walk(Message::Model, model.size(), 0); }

}  // namespace nnferry::onnx_format
