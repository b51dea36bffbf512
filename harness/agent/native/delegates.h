/* Makes the TFLite delegate that a request describes. */
#pragma once
#include "plan.h"

typedef struct { TfLiteDelegate *raw; void (*destroy)(TfLiteDelegate *); } Delegate;

/* `recipe` has its `kind`, its `library` and its options, and must outlive it. */
bool create_delegate(const Json *recipe, Delegate *delegate);
