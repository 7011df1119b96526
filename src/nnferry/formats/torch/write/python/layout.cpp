#include "nnferry/formats/torch/write/python/layout.h"

#include <algorithm>

namespace nnferry::py {
namespace {

using Mark = Layout::Mark;

bool is_break(Mark mark) { return mark == Mark::Break || mark == Mark::Indent || mark == Mark::Outdent; }

std::string_view characters(Mark mark) {
  switch (mark) {
    case Mark::Comma: return ",";
    case Mark::Left: return "(";
    case Mark::Right: return ")";
    case Mark::Space: return " ";
    default: return "";
  }
}

}  // namespace

Layout& Layout::operator<<(std::string_view text) {
  text_ += text;
  return *this;
}

Layout& Layout::operator<<(Mark mark) {
  if (mark == Mark::Open) open_.push_back(places_.size());
  if (mark == Mark::Close) {
    places_[open_.back()].close = places_.size();
    open_.pop_back();
  }
  places_.push_back({mark, text_.size()});
  return *this;
}

bool Layout::outline_fits(std::size_t indent, std::size_t depth) const {
  std::size_t level = 0;
  std::size_t start = 0;
  const auto fits = [&](std::size_t end) {
    return level > depth || indent + (level * kIndent) + (end - start) <= kLineWidth;
  };
  for (const Place& place : places_) {
    if (!is_break(place.mark)) continue;
    if (!fits(place.offset)) return false;
    start = place.offset;
    if (place.mark == Mark::Indent) ++level;
    if (place.mark == Mark::Outdent) --level;
  }
  return fits(text_.size());
}

std::size_t Layout::width_from(std::size_t open) const {
  std::size_t added = 0;
  std::size_t next = places_[open].close;
  for (; next < places_.size() && !is_break(places_[next].mark); ++next) added += characters(places_[next].mark).size();
  return (next < places_.size() ? places_[next].offset : text_.size()) - places_[open].offset + added;
}

void Layout::print(std::size_t indent, std::string& out) const {
  std::size_t line_start = out.size();
  std::size_t done = 0;
  out.append(indent, ' ');
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const Place& place = places_[i];
    if (place.offset > done) out.append(text_, done, place.offset - done);
    done = std::max(done, place.offset);
    if (place.mark == Mark::Open && out.size() - line_start + width_from(i) <= kLineWidth) i = place.close;
    out += characters(place.mark);
    if (!is_break(place.mark)) continue;
    if (place.mark == Mark::Indent) indent += kIndent;
    if (place.mark == Mark::Outdent) indent -= kIndent;
    if (place.mark == Mark::Break && text_[done] == ' ') ++done;
    out += '\n';
    line_start = out.size();
    out.append(indent, ' ');
  }
  out.append(text_, done);
  out += '\n';
}

}  // namespace nnferry::py
