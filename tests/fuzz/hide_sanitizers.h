#pragma once

// The fuzz preset includes this first. Abseil and Protobuf lay out their classes differently when
// they see a sanitizer, which their prebuilt libraries did not.
#undef __SANITIZE_ADDRESS__
#undef __has_feature
#define __has_feature(feature) 0
