{% include "report/viewer/store.js" %}
{% include "report/viewer/chart.js" %}
{% include "report/viewer/trace.js" %}
{% include "report/viewer/viewer.js" %}
