<?php
ini_set('display_errors', 'stderr');

function handle(string $body): void
{
    $order = json_decode($body, true, flags: JSON_THROW_ON_ERROR);
    echo 'fulfilled ', $order['id'] ?? throw new RuntimeException('the order has no id'), "\n";
}

// Tries again while the gateway is away or busy. Any other error ends the worker.
function call(string $method, array $request): array
{
    $url = (getenv('ACKGATE_URL') ?: 'http://localhost:50051') . "/ackgate.v1.GatewayService/$method";
    $header = ['Content-Type: application/json', 'Authorization: Bearer ' . getenv('ACKGATE_TOKEN')];
    $content = json_encode(['queue' => 'orders'] + $request, JSON_INVALID_UTF8_SUBSTITUTE);
    $http = ['method' => 'POST', 'header' => $header, 'content' => $content, 'ignore_errors' => true];
    while (true) {
        $reply = json_decode((string) file_get_contents($url, context: stream_context_create(['http' => $http])), true);
        $code = $reply['code'] ?? $reply['results'][0]['outcome'] ?? (is_array($reply) ? 'ok' : 'unavailable');
        if (!in_array($code, ['unavailable', 'resource_exhausted', 'OUTCOME_UNAVAILABLE'])) {
            return isset($reply['code']) ? throw new RuntimeException($reply['message']) : $reply;
        }
        error_log("$method: $code");
        sleep(1);
    }
}

while (true) {
    foreach (call('Lease', ['wait' => '20s'])['deliveries'] ?? [] as $delivery) {
        $lease = ['leaseIds' => [$delivery['leaseId']]];
        try {
            handle(base64_decode($delivery['message']['body'] ?? ''));
        } catch (Throwable $error) {
            call('Nack', $lease + ['reason' => $error->getMessage()]);
            continue;
        }
        call('Ack', $lease);
    }
}
