/* What the agent does for each named request. */
#pragma once
#include "frame.h"

/* Sends the replies. It may take the request's content for itself. False if the link is gone. */
bool answer(Request *request, int descriptor);
